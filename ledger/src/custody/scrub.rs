//! Overwriting content whose erasure is on disk.

use std::sync::{Mutex, PoisonError};

use bytes::Buf;
use counterfoil_audit::Sealed;
use counterfoil_forest::{Error, Forest};

use crate::{
    Ledger,
    store::{
        Slot, content, damaged, journal,
        rows::{self, SCRUBS},
    },
};

/// So many events are overwritten between two syncs.
const AT_ONCE: usize = 10_000;

/// Whoever has waited for this finds that the rows which another was working on are done.
static SCRUBBING: Mutex<()> = Mutex::new(());

/// Overwrites all that is due, and says whether it could. It cannot while `is_copied`: a backup copies content after its
/// snapshot, which may not have the erasure.
pub(crate) fn scrub(ledger: &Ledger, forest: &Forest, is_copied: impl Fn() -> bool) -> Result<bool, Error> {
    let _alone = SCRUBBING.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut records, mut content) = (journal::Reader::new(forest), content::Reader::new(&ledger.content));
    let mut from = Vec::new();
    loop {
        let due = rows::scan(forest, SCRUBS, &from, |_| true, AT_ONCE)?;
        let Some((last, _)) = due.last() else { return Ok(true) };
        // Asked after the scan, so a backup that starts later has these rows, and its copy overwrites them again.
        if is_copied() {
            return Ok(false);
        }
        let (mut files, mut done) = (content::Overwriter::new(&ledger.content), forest.batch());
        for (key, by) in &due {
            let mut overwrite = || {
                let slot = key.as_slice().try_into().map_err(|_| Error::Damaged("an erasure names no event".into()))?;
                let (record, extent) = records.read(Slot::decode(slot))?;
                let blank = Sealed { record, content: &content.read(extent)? }.erased(by.as_slice().try_get_u32()?);
                files.write(extent, &blank.map_err(damaged)?)
            };
            match overwrite() {
                Err(Error::Damaged(why)) => tracing::error!("erased content could not be overwritten: {why}"),
                written => written?,
            }
            done.delete(SCRUBS, key);
        }
        files.sync()?;
        forest.write(done)?;
        from.clone_from(last);
    }
}
