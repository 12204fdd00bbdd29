use tonic::Status;

/// Why a call did not get its answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The service could not be reached.
    #[error("cannot reach the {service} at {url}: {why}")]
    Unreachable {
        /// `ledger` or `witness`.
        service: &'static str,
        /// Where it was looked for.
        url: String,
        /// The innermost cause.
        why: String,
    },
    /// The ledger answered with an error.
    #[error("the ledger answers: {}", .0.message())]
    Ledger(Status),
    /// The witness answered with an error.
    #[error("the witness answers: {message}")]
    Witness {
        /// The HTTP status.
        status: u16,
        /// What it said.
        message: String,
    },
    /// The answer is not in the format that was asked for.
    #[error("the answer makes no sense: {0}")]
    Garbled(String),
}

impl Error {
    pub(crate) fn unreachable(service: &'static str, url: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        let why = if url.starts_with("http://") { cause.to_string() } else { "its URL must start with http://".into() };
        Self::Unreachable { service, url: url.to_owned(), why }
    }

    /// Whether the witness says that it does not have what was asked for.
    pub fn is_unknown_to_witness(&self) -> bool {
        matches!(self, Self::Witness { status: 404, .. })
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Ledger(status)
    }
}

impl From<counterfoil_tlog::Error> for Error {
    fn from(error: counterfoil_tlog::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}
