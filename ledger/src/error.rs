//! Why a request has no answer. `api/` turns this into a gRPC status.

use counterfoil_forest::Error;
use counterfoil_proto::ledger::Refusal;
use counterfoil_rules::decide::Objection;

/// Why a request has no answer, in words that its caller may hear.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// What the caller can do about it.
    pub cause: Cause,
    pub(crate) message: String,
}

/// The sorts of [`RequestError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The request is not well formed.
    Invalid,
    /// It names something that is not there.
    NotFound,
    /// It names a goal that has been retired.
    Retired,
    /// It names a position that has not been reached.
    OutOfRange,
    /// Its id is taken by another event.
    Conflict,
    /// It came before an event that it needs.
    TooEarly,
    /// It is not its sender's to make.
    Forbidden,
    /// The state of the goal or the bucket does not allow it.
    NotAllowedNow,
    /// It was allowed before, and may not go ahead now.
    Overtaken,
    /// It is past a limit.
    TooLarge,
    /// It may succeed if it is sent again, here or to the ledger that leads.
    Unavailable,
    /// It needs stored data that is damaged.
    Damaged,
    /// The ledger has a bug.
    Internal,
}

impl Cause {
    pub(crate) fn with(self, message: impl Into<String>) -> RequestError {
        RequestError { cause: self, message: message.into() }
    }
}

/// Paths and other details of the machine go to the log only.
impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        let (cause, message) = match error {
            Error::OutOfRange(why) => return Cause::OutOfRange.with(why),
            Error::BadRequest(why) => return Cause::Invalid.with(why),
            Error::Gone(why) => return Cause::Retired.with(why),
            Error::Signing => return Cause::Unavailable.with(error.to_string()),
            Error::Damaged(_) => {
                (Cause::Damaged, "the ledger's store is damaged; its log and `counterfoil status` say where")
            }
            _ => (Cause::Unavailable, "the ledger's storage failed; try again shortly"),
        };
        tracing::error!("{error}");
        cause.with(message)
    }
}

impl From<std::io::Error> for RequestError {
    fn from(error: std::io::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Objection> for RequestError {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Malformed(why) => Cause::Invalid.with(why),
            Objection::TooEarly(why) => Cause::TooEarly.with(why),
            Objection::Conflict(why) => Cause::Conflict.with(why),
            Objection::Unknown(why) => Cause::NotFound.with(why),
            Objection::Forbidden(why) => Cause::Forbidden.with(why),
            Objection::NotHeld(_) => Cause::NotAllowedNow.with(objection.to_string()),
            Objection::Overtaken(_) => Cause::Overtaken.with(objection.to_string()),
        }
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        Objection::from(refusal).into()
    }
}

pub(crate) fn no_such_goal(name: &str) -> RequestError {
    Cause::NotFound.with(format!(
        "the ledger has no goal with the id or key {:?}; `counterfoil goals` lists them",
        format!("{name:.256}")
    ))
}
