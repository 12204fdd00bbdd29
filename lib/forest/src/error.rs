/// Why the store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database or the file system failed.
    #[error("storage failed: {0}")]
    Io(#[from] std::io::Error),
    /// A write failed, and the store has not been opened again since.
    #[error("the store is recovering from a failed write; try again shortly")]
    Recovering,
    /// A store elsewhere, on which the owner relies, did not do what was asked. That may pass.
    #[error("{0}")]
    Remote(String),
    /// The HSM that holds the owner's key did not sign. That may pass, and the reason has been logged.
    #[error("the HSM does not sign; the service's log says why, and it goes on once the HSM does")]
    Signing,
    /// What is stored does not have the layout that was written.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The store is sound, but has less than it had synced, or cannot show that it has all.
    #[error("the store may have lost what was signed: {0}")]
    Forgotten(String),
    /// The caller asked for what the owner has removed on purpose.
    #[error("{0}")]
    Gone(String),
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
