//! Taking in the commits of the bucket.

use counterfoil_forest::{Error, Forest};

use super::{
    Storage,
    bucket::{Bucket, Link},
    disk::rows::{PACK_SCRUBS, SCRUBS, SETTINGS},
    packs::Marks,
};

impl Storage {
    /// Writes the commits after `last` to the store, for as long as there are more and `goes_on`. Says whether it has reached their end.
    pub fn follow(
        &self,
        bucket: &Bucket,
        forest: &Forest,
        last: &mut Link,
        goes_on: impl Fn() -> bool,
    ) -> Result<bool, Error> {
        let mut files = None;
        bucket.follow(last, goes_on, |commit| {
            let files = match &mut files {
                Some(files) => files,
                none => none.insert(self.appender(forest)?),
            };
            if commit.address != files.end() {
                return Err(bucket.astray(commit));
            }
            let mut batch = forest.batch();
            let tables = batch.replay(&commit.rows)?;
            commit.link.stage(&mut batch);
            files.append(&commit.content)?;
            forest.write(batch)?;
            if tables.contains(&SCRUBS) || tables.contains(&PACK_SCRUBS) {
                self.note_erasure();
            }
            if tables.contains(&SETTINGS) { files.skip_to(Marks::load(forest)?.closed) } else { Ok(()) }
        })
    }
}
