//! What the requests that edit incidents share: a lock, and the extracts that wait to be fetched.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use counterfoil_proto::ledger::IssueExtractResponse;

const KEPT_FOR: Duration = Duration::from_secs(15 * 60);
/// Older extracts are dropped early once they take more than this together.
const KEPT_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Editing {
    /// Held from reading a saved incident file until its replacement is saved.
    pub turn: tokio::sync::Mutex<()>,
    /// The oldest first.
    kept: Mutex<Vec<Kept>>,
}

/// An extract that has been issued.
pub(crate) struct Kept {
    /// The key of all that was sent to issue it.
    pub form: String,
    /// Who issued it. Only the disclosure to that caller is on the record.
    pub sender: String,
    pub extract: IssueExtractResponse,
}

impl Editing {
    pub fn with<T>(&self, work: impl FnOnce(&mut Vec<Kept>) -> T) -> T {
        work(&mut self.kept.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn keep(self: &Arc<Self>, new: Kept) {
        let (editing, form) = (self.clone(), new.form.clone());
        self.with(|kept| {
            while kept.iter().map(|it| it.extract.data.len()).sum::<usize>() > KEPT_BYTES {
                kept.remove(0);
            }
            kept.push(new);
        });
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            editing.with(|kept| kept.retain(|it| it.form != form));
        });
    }
}
