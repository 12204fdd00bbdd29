//! `compact`: packing all that a ledger has, and giving back the room that this frees.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Result, bail, ensure};
use counterfoil_forest::{Error, Forest};
use counterfoil_service::{Directory, Machine, RESTORED};
use indicatif::ProgressBar;

use crate::{
    custody::COMPACT_FAILED,
    storage::{
        self, Point, Storage,
        bucket::Link,
        directory::{COMPACT, FORMAT, HALTED},
        disk::rows::Changes,
        packs::{Marks, due_heads},
    },
};

const LOOK: Duration = Duration::from_millis(100);
/// A ledger that takes events takes the request up within so many looks.
const PATIENCE: u32 = 300;

/// Compacts the ledger in `path`, or has that done by the process that serves it.
pub fn compact(machine: &Machine, path: &Path, bar: &ProgressBar) -> Result<()> {
    FORMAT.check(&*machine.disk, path)?;
    if Directory::is_in_use(&*machine.disk, path)? {
        return ask(machine, path, bar);
    }
    let storage = Storage::open(machine, path, None, false).map_err(storage::advise)?;
    let shown = path.display();
    ensure!(
        storage.store.with(Link::load)?.is_none(),
        "{shown} belongs to a bucket; run this on the directory of the ledger that leads, while that is served"
    );
    ensure!(!storage.directory.has(HALTED), "{shown} has halted, and is kept as it is");
    ensure!(!storage.directory.has(RESTORED), "{shown} is a backup; serve it first, so that the witnesses confirm it");
    storage.directory.upgrade(FORMAT)?;
    Ok(storage.store.with(|forest| pack_all(&storage, forest, bar))?)
}

/// Leaves a request in the directory, and waits until the ledger has removed it. The ledger first writes into it that it has begun.
fn ask(machine: &Machine, path: &Path, bar: &ProgressBar) -> Result<()> {
    let (disk, request) = (&*machine.disk, path.join(COMPACT));
    disk.replace(&request, &[])?;
    for looks in 0.. {
        let Some(answer) = disk.read(&request)? else { break };
        if !Directory::is_in_use(disk, path)? {
            bail!("the ledger has stopped. It goes on compacting when it is served again, or run this again");
        }
        if answer.is_empty() && looks > PATIENCE {
            disk.remove(&request)?;
            bail!("the ledger takes no events at present; its /readyz says why");
        }
        if let Some(why) = String::from_utf8_lossy(&answer).strip_prefix(COMPACT_FAILED) {
            disk.remove(&request)?;
            bail!("{why}");
        }
        bar.tick();
        sleep(LOOK);
    }
    Ok(())
}

/// The same steps as a running ledger's, each written at once. A crash between two leaves a store from which either can go on.
fn pack_all(storage: &Storage, forest: &Forest, bar: &ProgressBar) -> Result<(), Error> {
    let (last, mut marks) = (forest.last_tree_head()?, Marks::load(forest)?);
    // What a crash has left beyond the last commit would be out of an erasure's reach in a file that takes no more.
    storage.appender(forest)?.cut()?;
    storage.packs.remove_from(marks.next_pack)?;
    bar.set_length(last.size);
    while marks.heads < last.size {
        bar.set_position(marks.heads);
        let (heads, mut changes) = (due_heads(forest, &marks, u64::MAX, 0)?, Changes::default());
        marks = marks.begin_draft(heads, &mut changes);
        changes.write(forest)?;
        if let Some(made) = storage.make_packs(forest, &marks)?
            && storage.store_packs(forest, marks.draft, &made)?
        {
            made.rows(forest, marks)?.write(forest)?;
        }
        marks = Marks::load(forest)?;
        // As it goes, so that it needs little more room than there is.
        if let Some(freed) = marks.with_all_freed(forest)? {
            marks = write(forest, freed)?;
            storage.free_disk(forest)?;
        }
    }
    marks = marks.with_all_freed(forest)?.unwrap_or(marks);
    marks.purge = marks.purge.max(Point::of(&last).commit);
    write(forest, marks)?;
    storage.free_disk(forest).map(drop)
}

fn write(forest: &Forest, marks: Marks) -> Result<Marks, Error> {
    let mut changes = Changes::default();
    let marks = marks.stage(&mut changes);
    changes.write(forest).map(|()| marks)
}
