//! `check`: reading all of a ledger that is not being served.

use std::{cell::Cell, path::Path};

use anyhow::{Context, Result};
use counterfoil_forest::Error;
use counterfoil_service::Machine;
use counterfoil_tlog::Checkpoint;
use indicatif::ProgressBar;

use crate::{
    public_keys,
    storage::{Storage, check},
};

/// What [`check`] found.
#[derive(Debug, Default)]
pub struct Checked {
    /// How many goals it read.
    pub goals: u64,
    /// How many events.
    pub events: u64,
    /// How many of those lie in packs that only the bucket has. Their records and content were not read.
    pub remote: u64,
    /// How often it reported damage.
    pub damages: u64,
    /// The ledger's last checkpoint, if that could be read.
    pub checkpoint: Option<Checkpoint>,
}

/// Checks the ledger in `path`, and gives `report` each damage. It goes on after one wherever it can.
pub fn check(machine: &Machine, path: &Path, bar: &ProgressBar, mut report: impl FnMut(&str)) -> Result<Checked> {
    let origin = public_keys(machine, path)?.first().context("the keys file is empty")?.name().to_owned();
    let (counts, damages) = (Cell::new(check::Counts::default()), Cell::new(0));
    let mut report = |damage: String| {
        damages.set(damages.get() + 1);
        report(&damage);
    };
    let run = Storage::open(machine, path, None, false).and_then(|storage| {
        let tree_head = storage.store.with(|forest| {
            let tree_head = forest.last_tree_head()?;
            bar.set_length(tree_head.leaves);
            let progress = |now: check::Counts| bar.set_position(counts.replace(now).events);
            check::all(&storage, forest, &mut report, &progress).map(|()| tree_head)
        })?;
        // The rows that no goal leads to, such as holds and cosignatures.
        if damages.get() == 0 {
            check::damage_in(storage.verify_tables())?
                .into_iter()
                .for_each(|why| report(format!("a table file: {why}")));
        }
        Ok(tree_head.checkpoint(&origin))
    });
    let checkpoint = match run {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Damaged(_) | Error::Forgotten(_))) => {
            report(format!("the check cannot go on: {error}"));
            None
        }
        run => Some(run?),
    };
    let check::Counts { goals, events, remote, .. } = counts.get();
    Ok(Checked { goals, events, remote, damages: damages.get(), checkpoint })
}
