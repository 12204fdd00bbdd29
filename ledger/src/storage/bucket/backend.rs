//! All that the ledger asks of an object store, and all that it relies on.

use bytes::Bytes;
use counterfoil_forest::Error;

/// So many requests are under way at a time. Callers keep their batches to this size where that bounds their memory.
pub(crate) const BATCH: usize = 16;

/// An object store, under the ledger's prefix.
///
/// # Contract
///
/// - **A write is atomic and durable.** Its condition is checked and the whole object stored in one step. Once it has succeeded,
///   every read and listing by anyone sees that object or a later one. The same holds for a deletion.
/// - **A failure proves nothing.** A write or deletion that failed may have been carried out, or may be at any later time, if
///   its condition holds then. That is so even for [`Failure::Conflict`], since a write that was sent twice can conflict with itself.
/// - **Every call returns.** It blocks for a bounded time, in which the backend itself repeats what fails for a moment. That
///   includes a write that came too soon after another to the same name.
/// - **A batch is only faster.** Its requests are carried out in any order and fail apart. Each has one answer, in the order asked.
pub trait Backend: Send + Sync {
    /// `None` for a name that has no object.
    fn get(&self, names: &[String], patience: Patience) -> Vec<Result<Option<Object>, Failure>>;

    /// Whether each name has an object.
    fn has(&self, names: &[String]) -> Vec<Result<bool, Failure>>;

    /// Carries out each write whose condition holds.
    fn put(&self, writes: &[Write], patience: Patience) -> Vec<Result<(), Failure>>;

    /// The first `limit` names in `folder` that sort after the name `after`, in order.
    fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>, Failure>;

    /// Deletes those of `names` that are there.
    fn delete(&self, names: &[String]) -> Result<(), Failure>;

    /// Deletes the object `name`, and looks for a copy from which the store could restore it. If there may be one, it says why,
    /// in words that follow "the bucket". A store that can keep copies must implement this.
    fn delete_and_find_copy(&self, name: &str) -> Result<Option<String>, Failure> {
        self.delete(&[name.into()]).map(|()| None)
    }
}

/// How long a request is worth repeating.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Clients wait, and had better hear soon that the store is away.
    Brief,
    /// A failure would undo a long job, so even a request that got no answer is sent again.
    Long,
}

/// A stored object.
pub struct Object {
    /// All of it.
    pub bytes: Bytes,
    /// What a write can be made to depend on.
    pub version: Version,
}

/// Differs between any two objects that have had one name and differ in their bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Version(pub String);

/// An object to be stored.
#[derive(Clone)]
pub struct Write {
    /// Its name under the prefix.
    pub name: String,
    /// The object is these end to end.
    pub parts: Vec<Bytes>,
    /// When it is carried out.
    pub condition: Condition,
}

/// What a name must hold for a write to be carried out.
#[derive(Clone)]
pub enum Condition {
    /// Anything, or nothing.
    Any,
    /// Nothing.
    Absent,
    /// The object of this version.
    Unchanged(Version),
}

impl Condition {
    /// Whether it holds for a name under which this is `found`.
    pub fn holds_for(&self, found: Option<&Object>) -> bool {
        match self {
            Self::Any => true,
            Self::Absent => found.is_none(),
            Self::Unchanged(version) => found.is_some_and(|found| found.version == *version),
        }
    }
}

/// Why a request failed, with a message that names the object.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The condition did not hold, another write was under way, or the object is on hold. Stores do not tell these apart.
    Conflict(String),
    /// The credentials do not allow it, or the object is on hold.
    Denied(String),
    /// The store gave no answer, or one that says nothing about the object.
    Unavailable(String),
}

impl Failure {
    /// Whether the store works, and would not do this.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Unavailable(_))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Conflict(message) | Failure::Denied(message) | Failure::Unavailable(message)) = failure;
        Self::Remote(message)
    }
}
