//! Emptying the commits whose events are in packs, and whose rows are in every snapshot that is kept.
//!
//! What is left is a *stub*, an object with no bytes. Its name must stay taken, or a leader that was paused could write that commit again.

use counterfoil_forest::Error;

use super::{
    Bucket,
    backend::{Condition, Write},
    blobs, commits,
};
use crate::storage::packs::Marks;

/// So many names are listed at a time.
const PAGE: usize = 1000;

impl Bucket {
    /// Empties all that lies between the marks `before` and `after`, unless it no longer `goes_on`.
    pub fn empty_freed(&self, before: &Marks, after: &Marks, goes_on: &dyn Fn() -> bool) -> Result<(), Error> {
        // Blobs go first, since an erasure takes an empty commit to mean that its blob is gone too.
        let first_moved = before.freed_content.checked_sub(1).map_or("content".into(), |last| blobs::name(0, last));
        self.empty("content", first_moved, &blobs::name(0, after.freed_content), goes_on)?;
        self.empty("content", blobs::name(before.freed, u64::MAX), &blobs::name(after.freed + 1, 0), goes_on)?;
        self.empty("commits", commits::name(before.freed), &commits::name(after.freed + 1), goes_on)
    }

    /// Empties the objects in `folder` whose names sort between `after` and `end`.
    fn empty(&self, folder: &str, mut after: String, end: &str, goes_on: &dyn Fn() -> bool) -> Result<(), Error> {
        let objects = self.objects.patient();
        loop {
            let names = objects.list(folder, &after, PAGE)?.into_iter().filter(|name| name.as_str() < end);
            let writes: Vec<_> =
                names.map(|name| Write { name, parts: Vec::new(), condition: Condition::Any }).collect();
            objects.write_each(&writes).into_iter().try_for_each(|outcome| outcome.map(drop))?;
            let Some(last) = writes.get(PAGE - 1) else { return Ok(()) };
            after.clone_from(&last.name);
            if !goes_on() {
                return Err(Error::Remote("the ledger has stopped leading".into()));
            }
        }
    }
}
