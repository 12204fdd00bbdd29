//! Events on disk until the ledger has answered for them, so that a process which is killed loses none. `docs/spool.md` has the
//! format, which the Python and TypeScript clients share.

mod blank;
mod leftover;
mod writer;

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use counterfoil_proto::event::Event;
use counterfoil_record::fit;
use counterfoil_redact::Redactor;
use counterfoil_tlog::Hash;
pub use leftover::{Contents, SpoolFile, files};
use serde::{Deserialize, Serialize};
pub(crate) use writer::Writer;

/// While the ledger is away and the folder holds more than this, no work begins.
const FOLDER_BYTES: u64 = 1 << 30;
const VERSION: u32 = 1;

/// Ends the name of each file that this process writes. A restarted container has the old process's id, and not this.
static PROCESS: LazyLock<String> = LazyLock::new(|| format!("{}-{:016x}", std::process::id(), rand::random::<u64>()));

/// A file's first line: who wrote it, and for which ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Header {
    spool: u32,
    /// The kind of program.
    pub client: String,
    /// The ledger's URLs, as [`addresses`] gives them.
    pub ledger: String,
    /// Where the credential comes from.
    pub credential: String,
    /// The name and the id of the key that signs.
    pub key: String,
}

/// A list of a ledger's URLs in the one form that all its spellings share.
pub fn addresses(urls: &str) -> String {
    let mut urls: Vec<&str> = urls.split(',').map(|url| url.trim().trim_end_matches('/')).collect();
    urls.sort_unstable();
    urls.join(",")
}

/// Sixteen hexadecimal digits that stand for `text` in a file's name.
pub fn digest(text: &str) -> String {
    hex::encode(&Hash::of(&[text.as_bytes()]).0[..8])
}

/// `event` as it may be written to disk. The ledger removes the same credentials, so it takes this copy for the same event.
pub fn without_secrets(event: &Event) -> Event {
    let (redactor, mut event) = (Redactor::default(), event.clone());
    if redactor.event(&mut event).is_err() {
        // An id has a secret, and cannot be changed. The content still can.
        let (content, binary_content) = (event.content, event.binary_content);
        let mut alone = Event { content, binary_content, ..Event::default() };
        drop(redactor.event(&mut alone));
        (event.content, event.binary_content) = (alone.content, alone.binary_content);
    }
    // A marker can be longer than its secret.
    fit(&mut event);
    event
}

/// One sender's part of a spool folder.
#[derive(Debug)]
pub struct Spool {
    folder: PathBuf,
    header: String,
    sender: String,
}

impl Spool {
    /// Makes `folder` if it is missing, and fails unless files can be written there.
    pub fn open(folder: &Path, client: &str, ledger: &str, credential: String, key: String) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        tempfile::tempfile_in(&folder)?;
        let header = Header { spool: VERSION, client: client.into(), ledger: addresses(ledger), credential, key };
        let header = serde_json::to_string(&header)?;
        Ok(Self { folder, sender: digest(&header), header })
    }

    /// Where its files are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What is the same for all processes with this kind of program, ledger, credential and key.
    pub fn sender(&self) -> &str {
        &self.sender
    }

    /// The files that other processes of this sender have left, oldest first.
    pub(crate) fn leftovers(&self) -> io::Result<Vec<SpoolFile>> {
        Ok(files(&self.folder)?.into_iter().filter(|file| file.sender == self.sender && file.is_left_over()).collect())
    }

    pub(crate) fn is_full(&self) -> bool {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum::<u64>() > FOLDER_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_loses_its_secrets_even_if_an_id_has_one() {
        let content = [("arguments".into(), r#"{"password": "made-up"}"#.into())].into();
        let event = Event { goal: format!("ghp_{}", "a1B2c3".repeat(6)), content, ..Event::default() };
        assert!(Redactor::default().event(&mut event.clone()).is_err());
        assert_eq!(without_secrets(&event).content["arguments"], r#"{"password": "[redacted:password]"}"#);
    }
}
