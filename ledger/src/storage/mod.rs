//! What the ledger has stored: on its disk, and in its bucket if it has one.

mod ahead;
pub(crate) mod bucket;
pub(crate) mod check;
mod checkpoints;
mod damage;
pub(crate) mod directory;
pub(crate) mod disk;
mod erasing;
mod fetch;
mod follow;
mod free;
mod groups;
mod joining;
mod leaving;
pub(crate) mod limits;
mod mend;
pub(crate) mod packs;
mod reader;
mod retired;
mod revived;
mod scrub;

use std::{
    path::Path,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use anyhow::{Result, anyhow};
use bucket::Bucket;
pub(crate) use checkpoints::{Checkpoints, Point};
use counterfoil_forest::{Error, Forest, Store};
use counterfoil_service::{Directory, Machine, RESTORED, is_being_copied};
pub(crate) use damage::{DamageList, Place};
use directory::{CONTENT, DB, FORMAT};
use disk::{
    Fingerprints, Scrubs,
    content::{Appender, ContentFiles},
    journal::Trailer,
};
pub(crate) use erasing::Erasing;
pub(crate) use groups::{Groups, cold_group, group_of};
use packs::{Frames, Marks, PackFiles};
pub(crate) use reader::{EventReader, Location};
pub(crate) use retired::{Retiring, is_retired, retired, retired_key, retirement};
pub(crate) use revived::Revived;
pub(crate) use scrub::{goals_left_in_packs, has_unfinished_erasure};

pub(crate) struct Storage {
    pub machine: Machine,
    pub directory: Directory,
    pub store: Store,
    pub content: ContentFiles,
    pub packs: PackFiles,
    frames: Frames,
    pub bucket: Option<Bucket>,
    pub fingerprints: Fingerprints,
    pub damage: DamageList,
    pub scrubs: Scrubs,
    /// What the patrol has found, until it is being removed.
    pub revived: Mutex<Vec<Revived>>,
    /// The content below this address has yet to be fetched from the bucket.
    fetched_from: AtomicU64,
    /// Rises whenever the store may have got rows for content that is to be overwritten.
    erasures: AtomicU64,
    /// Set when the database has been replaced, until the sequencer has read its state from the new one.
    pub is_mended: AtomicBool,
    /// Held by whoever overwrites content. Whoever has waited for it finds that the rows which another was working on are done.
    overwriting: Mutex<()>,
    /// Held while the directory is filled anew.
    refilling: Mutex<()>,
    /// Held while room is given back.
    freeing: Mutex<()>,
    /// This process has removed the content files before this address.
    removed_content: AtomicU64,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The address of the next commit's content.
fn content_end(forest: &Forest) -> Result<u64, Error> {
    Ok(Trailer::last(forest)?.content_end.max(Marks::load(forest)?.closed))
}

impl Storage {
    /// Opens and locks the directory `path`. With a `bucket`, the directory is first moved onto that, or filled from it. One that
    /// `is_restored` is taken with whatever it has.
    pub fn open(machine: &Machine, path: &Path, bucket: Option<Bucket>, is_restored: bool) -> Result<Self> {
        let directory = Directory::open(&machine.disk, path, FORMAT)?;
        if bucket.is_some() {
            directory.upgrade(FORMAT)?;
        }
        if is_restored && bucket.is_none() {
            directory.write(RESTORED, "")?;
            Store::lower_watermark(&*machine.disk, &directory.join(DB))?;
        }
        let store = match &bucket {
            Some(bucket) => joining::open_or_fill(bucket, &directory)?,
            None => Store::open(&machine.disk, &directory.join(DB))?,
        };
        let storage = Self::new(machine, directory, store, bucket)?;
        storage.join_bucket().map(|()| storage)
    }

    /// Opens a directory that has been filled from `bucket`, and asks nothing of that.
    pub fn open_as_it_is(machine: &Machine, path: &Path, bucket: Bucket) -> Result<Self> {
        let directory = Directory::open(&machine.disk, path, FORMAT)?;
        let store = Store::open(&machine.disk, &directory.join(DB))?;
        Self::new(machine, directory, store, Some(bucket))
    }

    fn new(machine: &Machine, directory: Directory, store: Store, bucket: Option<Bucket>) -> Result<Self> {
        Ok(Self {
            machine: machine.clone(),
            content: ContentFiles::new(machine.disk.clone(), directory.join(CONTENT)),
            packs: PackFiles::open(&directory, bucket.is_some())?,
            frames: Frames::default(),
            fetched_from: store.with(fetch::fetched_from)?.into(),
            fingerprints: store.with(Fingerprints::load)?,
            directory,
            store,
            bucket,
            damage: DamageList::default(),
            scrubs: Scrubs::default(),
            revived: Mutex::default(),
            erasures: AtomicU64::new(1),
            is_mended: AtomicBool::new(false),
            overwriting: Mutex::default(),
            refilling: Mutex::default(),
            freeing: Mutex::default(),
            removed_content: AtomicU64::new(0),
        })
    }

    pub fn erasures(&self) -> u64 {
        self.erasures.load(Ordering::SeqCst)
    }

    pub fn note_erasure(&self) {
        self.erasures.fetch_add(1, Ordering::SeqCst);
    }

    pub fn is_being_copied(&self) -> bool {
        is_being_copied(&self.directory)
    }

    /// The bucket, for what the disk does not have.
    fn require_bucket(&self) -> Result<&Bucket, Error> {
        let early =
            "this directory has yet to fetch its older content; serve it with --bucket until its log says that it has";
        self.bucket.as_ref().ok_or_else(|| Error::Remote(early.into()))
    }

    /// Continues the content after that of the last commit, even if its file is lost.
    pub fn appender(&self, forest: &Forest) -> Result<Appender, Error> {
        let end = content_end(forest)?;
        if self.content.reaches(end)? {
            return self.content.appender(end);
        }
        tracing::error!("the last content file is missing or cut short");
        self.damage.suspect_all();
        match self.bucket {
            // Its commits go on at that address, and it has what is lost.
            Some(_) => self.content.extend_to(end).and_then(|()| self.content.appender(end)),
            // The file can then still be put back.
            None => self.content.appender(disk::content::next_file(end)),
        }
    }

    /// Runs `work` on the store, and has the store checked if that meets damage.
    pub fn with<T>(&self, work: impl FnOnce(&Forest) -> Result<T, Error>) -> Result<T, Error> {
        self.store.with(work).inspect_err(|error| self.damage.suspect(None, error))
    }
}

/// Adds what the operator can do, if `error` says that the store has lost writes.
pub(crate) fn advise(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Forgotten(_)) => anyhow!(
            "{error:#}. Nothing has been changed. Put back the files that are gone, if you have them, or serve a backup. To go on \
             from what is left, start the ledger once with --restored: it halts if a witness has seen more"
        ),
        _ => error,
    }
}
