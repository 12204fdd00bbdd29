/// Why the store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// RocksDB failed.
    #[error("storage failed: {0}")]
    Storage(rocksdb::Error),
    /// The file system failed.
    #[error("storage failed: {0}")]
    Io(#[from] std::io::Error),
    /// A write failed, and the store has not been opened again since.
    #[error("the store is recovering from a failed write; try again shortly")]
    Recovering,
    /// A store elsewhere, on which the owner relies, did not do what was asked. That may pass.
    #[error("{0}")]
    Remote(String),
    /// What is stored does not have the layout that was written.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The caller asked for a position that the tree does not have.
    #[error("{0}")]
    OutOfRange(String),
    /// The caller asked for something that no tree could give.
    #[error("{0}")]
    BadRequest(String),
}

impl From<counterfoil_tlog::Error> for Error {
    fn from(error: counterfoil_tlog::Error) -> Self {
        match error {
            counterfoil_tlog::Error::OutOfRange(why) => Self::OutOfRange(why),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Damaged("a row is cut short".into())
    }
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Storage(error),
        }
    }
}
