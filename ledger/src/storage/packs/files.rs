//! The packs on the disk. With a bucket they are a cache, from which the one that was used longest ago goes first.

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use counterfoil_forest::{Disk, Error, File, Mode};
use counterfoil_service::{Directory, SCRATCH};
use lru::LruCache;

use crate::storage::{directory::PACKS, lock};

/// The packs of so many numbers share a folder.
const IN_A_FOLDER: u64 = 10_000;

pub(crate) struct PackFiles {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// Where a pack is written before it gets its name. No backup takes that.
    draft: PathBuf,
    /// Held while any of those files is changed.
    changing: Mutex<()>,
    known: Mutex<Known>,
}

struct Known {
    /// Each pack's size, by its number.
    sizes: LruCache<u64, u64>,
    bytes: u64,
}

impl Known {
    fn set(&mut self, number: u64, size: Option<u64>) {
        self.bytes = self.bytes - self.sizes.pop(&number).unwrap_or(0) + size.unwrap_or(0);
        size.into_iter().for_each(|size| _ = self.sizes.put(number, size));
    }
}

impl PackFiles {
    /// Only a cache needs to know its files, so only one that `is_cache` lists them.
    pub fn open(directory: &Directory, is_cache: bool) -> Result<Self, Error> {
        let files = Self {
            disk: directory.disk().clone(),
            directory: directory.join(PACKS),
            draft: directory.join(SCRATCH).join("pack"),
            changing: Mutex::default(),
            known: Mutex::new(Known { sizes: LruCache::unbounded(), bytes: 0 }),
        };
        for number in if is_cache { files.numbers_from(0)? } else { Vec::new() } {
            lock(&files.known).set(number, Some(files.disk.open(&files.path(number), Mode::Read)?.size()?));
        }
        Ok(files)
    }

    fn folder(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{:08}", number / IN_A_FOLDER))
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder(number).join(format!("{number:012}.pack"))
    }

    /// Those of the packs on the disk from `first` on, in order.
    fn numbers_from(&self, first: u64) -> io::Result<Vec<u64>> {
        let folders = if self.disk.exists(&self.directory) { self.disk.list(&self.directory)? } else { Vec::new() };
        let mut numbers = Vec::new();
        for folder in folders.iter().filter(|name| name.parse().is_ok_and(|it: u64| it >= first / IN_A_FOLDER)) {
            let names = self.disk.list(&self.directory.join(folder))?;
            numbers.extend(names.iter().filter_map(|name| name.strip_suffix(".pack")?.parse::<u64>().ok()));
        }
        Ok(numbers.into_iter().filter(|number| *number >= first).collect())
    }

    pub fn has(&self, number: u64) -> bool {
        self.disk.exists(&self.path(number))
    }

    /// The pack, if the disk has it.
    pub fn file(&self, number: u64) -> io::Result<Option<Box<dyn File>>> {
        lock(&self.known).sizes.promote(&number);
        match self.disk.open(&self.path(number), Mode::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    /// All of it.
    pub fn read(&self, number: u64) -> io::Result<Option<Vec<u8>>> {
        self.disk.read(&self.path(number))
    }

    /// Stores a pack durably, and whole or not at all, in place of any with its `number`. One with no bytes is removed.
    pub fn write(&self, number: u64, pack: &[u8]) -> io::Result<()> {
        let (_alone, disk, folder) = (lock(&self.changing), &self.disk, self.folder(number));
        // A write that failed may have left content there, which an erasure must reach too.
        disk.remove(&self.draft)?;
        if pack.is_empty() {
            disk.remove(&self.path(number))?;
        } else {
            [&folder, &self.draft.with_file_name("")].into_iter().try_for_each(|it| disk.create_directory(it))?;
            let file = disk.open(&self.draft, Mode::Create)?;
            file.write_at(pack, 0).and_then(|()| file.sync())?;
            disk.rename(&self.draft, &self.path(number))?;
        }
        lock(&self.known).set(number, Some(pack.len() as u64).filter(|size| *size > 0));
        // The folders may be new too.
        let folders = [folder, self.directory.clone(), self.directory.with_file_name(".")];
        folders.iter().filter(|it| disk.exists(it)).try_for_each(|it| disk.sync_directory(it))
    }

    pub fn remove(&self, number: u64) -> io::Result<()> {
        self.write(number, &[])
    }

    /// Removes the packs from `number` on.
    pub fn remove_from(&self, number: u64) -> io::Result<()> {
        self.numbers_from(number)?.into_iter().try_for_each(|other| self.remove(other))
    }

    /// Removes packs until the rest have at most `bytes`. The bucket must have them.
    pub fn evict(&self, bytes: u64) -> io::Result<()> {
        let oldest = || Some(lock(&self.known)).filter(|it| it.bytes > bytes)?.sizes.peek_lru().map(|(it, _)| *it);
        std::iter::from_fn(oldest).try_for_each(|number| self.remove(number))
    }
}
