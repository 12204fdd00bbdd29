//! Refusing a whole request.

/// Why a whole request was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadRequest {
    /// It cannot be decoded.
    #[error("it is not an OTLP trace request: {0}")]
    Malformed(String),
    /// The same, where logs were expected.
    #[error("it is not an OTLP logs request: {0}")]
    MalformedLogs(String),
    /// It is past a limit.
    #[error("it is past the limit of {0} {1} in one request; send smaller batches")]
    TooLarge(usize, &'static str),
}

pub(crate) fn malformed(why: impl ToString) -> BadRequest {
    BadRequest::Malformed(why.to_string())
}
