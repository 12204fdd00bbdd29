use tonic::{Code, Status};

/// Why a call did not get its answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The service could not be reached.
    #[error("cannot reach the {service} at {url}: {why}")]
    #[non_exhaustive]
    Unreachable {
        /// `ledger` or `witness`.
        service: &'static str,
        /// Where it was looked for.
        url: String,
        /// The innermost cause.
        why: String,
    },
    /// The ledger answered with an error.
    #[error("{message}")]
    #[non_exhaustive]
    Ledger {
        /// The gRPC status code.
        code: i32,
        /// What went wrong.
        message: String,
        /// Whether it had allowed the request, in an answer that was lost, and will not say so again. It is still reserved.
        is_overtaken: bool,
    },
    /// The witness answered with an error.
    #[error("the witness answers: {message}")]
    #[non_exhaustive]
    Witness {
        /// The HTTP status.
        status: u16,
        /// What it said.
        message: String,
    },
    /// A URL, a certificate, a key or a token cannot be used. Trying again will not help.
    #[error("{0}")]
    Settings(String),
    /// The answer is not in the format that was asked for.
    #[error("the answer makes no sense: {0}")]
    Garbled(String),
}

/// A status with a cause was made on this side, from a broken connection.
fn explain(status: &Status) -> String {
    match std::iter::successors(std::error::Error::source(status), |&error| error.source()).last() {
        Some(cause) => {
            format!("the connection to the ledger failed: {cause}; if it uses TLS, check https:// and your certificate")
        }
        None => format!("the ledger answers: {}", status.message()),
    }
}

impl Error {
    pub(crate) fn unreachable(service: &'static str, url: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        let why = match cause.to_string() {
            why if why.contains("UnknownIssuer") => {
                format!("{why}; give the authority of its certificate, with --tls-ca or for a witness --witness-ca")
            }
            why if why.contains("InvalidContentType") => format!("{why}; it does not speak TLS, so try http://"),
            why if why.contains("refused") => {
                format!("{why}; check the URL, or start it. `counterfoil up` runs one here")
            }
            why => why,
        };
        Self::Unreachable { service, url: url.to_owned(), why }
    }

    /// Whether the ledger refuses the credential or its role.
    pub(crate) fn is_lockout(&self) -> bool {
        matches!(self, Self::Ledger { code, .. } if matches!(Code::from(*code), Code::Unauthenticated | Code::PermissionDenied))
    }

    /// Whether the witness says that it does not have what was asked for.
    #[doc(hidden)]
    pub fn is_unknown_to_witness(&self) -> bool {
        matches!(self, Self::Witness { status: 404, .. })
    }
}

#[doc(hidden)]
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let is_overtaken = status.metadata().contains_key(counterfoil_proto::OVERTAKEN);
        Self::Ledger { code: status.code().into(), message: explain(&status), is_overtaken }
    }
}

impl From<counterfoil_tls::Error> for Error {
    fn from(error: counterfoil_tls::Error) -> Self {
        Self::Settings(error.to_string())
    }
}

impl From<counterfoil_tlog::Error> for Error {
    fn from(error: counterfoil_tlog::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}
