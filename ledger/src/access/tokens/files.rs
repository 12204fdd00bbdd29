//! The files in the ledger's directory through which the `token` commands and a running ledger work together.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use counterfoil_forest::local_disk;
use counterfoil_service::RESTORED;

use super::list::{State, TokenList};

/// The tokens. The ledger authenticates if the file is there.
pub(crate) const TOKENS: &str = "tokens";
/// What the bucket had when the ledger last looked. The file is there once it has looked.
const IN_BUCKET: &str = "tokens.bucket";
/// It is there if the directory belongs to a bucket, and locked while a ledger passes its tokens on.
const SHARING: &str = "tokens.lock";

#[derive(Clone)]
pub(super) struct TokenFiles(pub PathBuf);

fn read(path: &Path) -> Result<Option<TokenList>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    TokenList::parse(&text).with_context(|| path.display().to_string()).map(Some)
}

fn suspend(tokens: &mut TokenList) {
    tokens.set(State::Suspended, |token| token.state != State::Revoked);
}

impl TokenFiles {
    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.0.join(name);
        local_disk()
            .replace(&path, text.as_bytes())
            .map(drop)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Keeps other processes from changing the files, until it is dropped.
    fn lock(&self) -> Result<File> {
        let lock = File::open(&self.0)?;
        Ok(lock.lock().map(|()| lock)?)
    }

    /// `None` if the ledger has never authenticated.
    pub fn read(&self) -> Result<Option<TokenList>> {
        read(&self.0.join(TOKENS))
    }

    /// The tokens as a ledger that started now would have them. Nothing is written.
    pub fn preview(&self) -> Result<TokenList> {
        let mut tokens = self.read()?.unwrap_or_default();
        if self.is_newly_restored() {
            suspend(&mut tokens);
        }
        Ok(tokens)
    }

    /// Makes the file if it is not there. A running ledger takes the change up with its next request.
    pub fn change<T>(&self, change: impl FnOnce(&mut TokenList) -> Result<T>) -> Result<T> {
        let _alone = self.lock()?;
        let before = self.read()?;
        let mut tokens = before.clone().unwrap_or_default();
        let outcome = change(&mut tokens)?;
        if before.as_ref() != Some(&tokens) {
            self.write(TOKENS, &tokens.to_text()?)?;
        }
        Ok(outcome)
    }

    /// A backup, and an operator who marks a copy, leave the mark empty.
    fn is_newly_restored(&self) -> bool {
        fs::metadata(self.0.join(RESTORED)).is_ok_and(|mark| mark.len() == 0)
    }

    /// Suspends the tokens of a directory that is marked as restored, or is said to be. That happens once for each restore, so the
    /// tokens that are made or accepted afterwards stay good.
    pub fn suspend_if_restored(&self, is_said_to_be: bool) -> Result<()> {
        if !is_said_to_be && !self.is_newly_restored() {
            return Ok(());
        }
        let _alone = self.lock()?;
        let is_marked = self.is_newly_restored();
        if !is_said_to_be && !is_marked {
            return Ok(());
        }
        if let Some(mut tokens) = self.read()? {
            suspend(&mut tokens);
            self.write(TOKENS, &tokens.to_text()?)?;
        }
        local_disk().remove(&self.0.join(IN_BUCKET))?;
        if is_marked {
            self.write(RESTORED, "The tokens that this copy came with have been suspended.\n")
        } else {
            Ok(())
        }
    }

    /// `None` if no ledger has looked yet.
    pub fn in_bucket(&self) -> Result<Option<TokenList>> {
        read(&self.0.join(IN_BUCKET))
    }

    pub fn note_in_bucket(&self, tokens: &TokenList) -> Result<()> {
        if self.in_bucket().is_ok_and(|noted| noted.as_ref() == Some(tokens)) {
            return Ok(());
        }
        self.write(IN_BUCKET, &tokens.to_text()?)
    }

    /// Shows the commands that a ledger passes the tokens on, until the file is dropped.
    pub fn begin_sharing(&self) -> Result<File> {
        let path = self.0.join(SHARING);
        let lock = File::create(&path).and_then(|lock| lock.lock().map(|()| lock));
        lock.with_context(|| format!("cannot lock {}", path.display()))
    }

    pub fn has_bucket(&self) -> bool {
        self.0.join(SHARING).exists()
    }

    pub fn is_being_shared(&self) -> bool {
        File::open(self.0.join(SHARING))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
