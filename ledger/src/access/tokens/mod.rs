//! API tokens. The file `tokens` has a line of JSON for each, with its hash. A token is 256 random bits, so a plain hash
//! gives nothing away.

mod commands;
mod files;
mod grant;
mod list;
mod sharing;

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
pub use commands::{Reached, accept_tokens, create_token, list_tokens, revoke_token};
use counterfoil_tlog::Hash;
use counterfoil_tls::Watched;
pub(crate) use files::TOKENS;
use files::TokenFiles;
pub use grant::Grant;
use list::{State, TokenList};
use sharing::Heard;
pub(crate) use sharing::Sharing;
use tokio::sync::watch;
use tonic::Status;

use super::Caller;
use crate::core::Replica;

pub(super) const PREFIX: &str = "cft_";

fn hash(token: &str) -> Hash {
    Hash::of(&[token.as_bytes()])
}

/// What the file `tokens` says.
enum Filed {
    Nothing,
    /// It may be one in which a token was revoked.
    Unreadable,
    Tokens(TokenList),
}

/// The tokens as the file and the bucket have them now.
pub(super) struct Tokens {
    files: TokenFiles,
    filed: Watched<Filed>,
    /// Whether the directory came with the file, as a new machine does not.
    had_file: bool,
    heard: watch::Sender<Heard>,
    /// Set once the tokens are shared through its bucket.
    replica: OnceLock<Arc<Replica>>,
    are_used: AtomicBool,
}

impl Tokens {
    pub fn open(directory: &Path) -> Result<Self> {
        let files = TokenFiles(directory.into());
        let had_file = files.read()?.is_some();
        files.suspend_if_restored(false)?;
        let watched = files.clone();
        let read = move || {
            let read = watched.read().inspect_err(|error| tracing::error!("no API token is accepted: {error:#}"));
            Ok(read.map_or(Filed::Unreadable, |tokens| tokens.map_or(Filed::Nothing, Filed::Tokens)))
        };
        let filed = Watched::new(vec![directory.join(TOKENS)], read)?;
        Ok(Self {
            files,
            filed,
            had_file,
            heard: watch::Sender::default(),
            replica: OnceLock::new(),
            are_used: false.into(),
        })
    }

    pub fn suspend_if_restored(&self, is_said_to_be: bool) -> Result<()> {
        self.files.suspend_if_restored(is_said_to_be)
    }

    /// Tells the operator of the tokens that are suspended.
    pub fn report_suspended(&self) {
        let Filed::Tokens(tokens) = &*self.filed.get() else { return };
        if let names @ [_, ..] = &tokens.names(State::Suspended)[..] {
            tracing::warn!(
                ?names,
                "these API tokens came with a restored copy, and are refused because they may have been revoked since; accept \
                 those that are still good with `counterfoil-ledger token accept {} NAME...`",
                self.files.0.display()
            );
        }
    }

    fn switch_on(&self) {
        self.are_used.store(true, SeqCst);
    }

    /// Whether there has ever been a token, or the bucket says that the ledger authenticates.
    pub fn are_used(&self) -> bool {
        if !self.are_used.load(SeqCst) && !matches!(*self.filed.get(), Filed::Nothing) {
            self.switch_on();
        }
        self.are_used.load(SeqCst)
    }

    pub fn find(&self, hash: &Hash) -> Result<Caller, Status> {
        let (sha256, filed, heard) = (hash.hex(), self.filed.get(), self.heard.borrow());
        let known = match &*filed {
            Filed::Unreadable => [None, None],
            Filed::Nothing => [None, heard.tokens.get(&sha256)],
            Filed::Tokens(own) => [own.get(&sha256), heard.tokens.get(&sha256)],
        };
        match known.into_iter().flatten().max_by_key(|token| token.state).filter(|token| token.state != State::Revoked)
        {
            None => Err(Status::unauthenticated("the token is unknown, or revoked")),
            Some(token) if token.state == State::Suspended => Err(Status::unauthenticated(
                "the token is suspended, because the ledger was restored from a backup; if it is still good, the ledger's \
                 operator says so with `counterfoil-ledger token accept`",
            )),
            Some(token) => Ok(Caller {
                expiry: token.expires.map(|time| UNIX_EPOCH + Duration::from_secs(time.as_second().max(0) as u64)),
                token: Some(*hash),
                ..token.grant.holder()
            }),
        }
    }

    pub async fn identify(&self, token: &str) -> Result<Caller, Status> {
        let is_current = self.are_current().await?;
        Ok(Caller { may_be_revoked: !is_current, ..self.find(&hash(token))? })
    }
}
