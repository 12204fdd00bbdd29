//! All that the ledger asks of a witness.

use std::time::Duration;

use anyhow::Result;
use counterfoil_tlog::{AddCheckpoint, GoalKey, SignedCheckpoint};
use counterfoil_witness_proto::{Position, PushRequest, push_response};
use futures_util::future::BoxFuture;

/// The way to one witness, for one origin.
///
/// # Contract
///
/// - **Every call ends,** in a bounded time.
/// - **An error proves nothing.** The witness may have had the request, or may get it at any later time.
/// - **Nothing is checked.** An answer may be made up, by the witness or on the way, and counts only where a signature shows it.
pub trait Remote: Send + Sync {
    /// Pushes to a witness that checks goals.
    fn push(&self, request: PushRequest) -> BoxFuture<'_, Result<Answer>>;
    /// Asks any other for a cosignature.
    fn add_checkpoint(&self, request: AddCheckpoint) -> BoxFuture<'_, Result<Answer>>;
    /// The latest checkpoint that it cosigned. A witness need not say.
    fn checkpoint(&self) -> BoxFuture<'_, Result<String>>;
    /// The largest tree that a witness which checks goals has seen for `goal`, cosigned now.
    fn goal_checkpoint(&self, goal: GoalKey) -> BoxFuture<'_, Result<SignedCheckpoint>>;
    /// What such a witness says of each attempt to change history that it has refused.
    fn alarms(&self) -> BoxFuture<'_, Result<Vec<String>>>;
}

/// What a witness says to a checkpoint.
pub enum Answer {
    /// Its signature lines.
    Cosigned(String),
    /// It stored the push, and is not yet back at what it had signed before it was restored.
    Unsigned,
    /// It is at another size.
    Conflict {
        /// That size.
        size: u64,
        /// Its checkpoint there, if it says.
        checkpoint: Option<String>,
    },
    /// The checkpoint does not continue what it has, for this reason.
    Refused(String),
    /// It is not to be asked again for so long.
    RetryAfter(Duration),
}

impl From<push_response::Result> for Answer {
    fn from(result: push_response::Result) -> Self {
        match result {
            push_response::Result::Cosignature(lines) => Self::Cosigned(lines),
            push_response::Result::Unsigned(_) => Self::Unsigned,
            push_response::Result::Conflict(Position { size, checkpoint }) => {
                Self::Conflict { size, checkpoint: Some(checkpoint) }
            }
        }
    }
}
