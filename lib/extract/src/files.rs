//! The files that are given to a verifier, be they in a zip file or a folder, and why they may fail.

use std::collections::BTreeMap;

/// The most files in one zip file or folder. An extract has one for each of its goals, and some programs add one beside each.
pub const FILES: usize = 1024;

/// Why a file was not verified.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The check found something wrong.
    #[error("{0}")]
    Refused(String),
    /// The check could not be made, which says nothing about the file.
    #[error("{0}")]
    Unable(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Refused(why)
    }
}

impl From<&str> for Failure {
    fn from(why: &str) -> Self {
        Self::Refused(why.into())
    }
}

impl From<counterfoil_tlog::Error> for Failure {
    fn from(why: counterfoil_tlog::Error) -> Self {
        Self::Refused(why.to_string())
    }
}

/// A zip file or a folder.
pub trait Files {
    /// The size of each file, by its path with `/` between folders.
    fn sizes(&self) -> BTreeMap<String, u64>;

    /// One of those files.
    fn read(&self, name: &str) -> Result<Vec<u8>, Failure>;

    /// How much room it takes.
    fn bytes(&self) -> u64 {
        self.sizes().into_values().fold(0, u64::saturating_add)
    }
}

impl Files for BTreeMap<String, &[u8]> {
    fn sizes(&self) -> BTreeMap<String, u64> {
        self.iter().map(|(name, file)| (name.clone(), file.len() as u64)).collect()
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, Failure> {
        Ok(self.get(name).ok_or(format!("{name} was removed"))?.to_vec())
    }
}
