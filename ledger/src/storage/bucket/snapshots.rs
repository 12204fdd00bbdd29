//! Snapshots: RocksDB's files, so that a new machine need not replay every commit. They hold no content.
//!
//! A file is stored in parts, so a snapshot adds only what is new. Its body has a line for each file: the name, and those of its
//! parts. A part is named by the snapshot that first had it, and by its SHA-256. So no name comes back once no snapshot has it, and a
//! deletion that arrives late takes nothing that is needed.
//!
//! A snapshot that does not verify is passed over for the one before. Every table file is checked before it is stored, so that damage
//! on one machine reaches no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use counterfoil_forest::{Disk, Error, Mode, Store};
use counterfoil_service::{Directory, SCRATCH};
use counterfoil_tlog::Hash;

use super::{Bucket, Link, backend::BATCH, last_term, lock, number_in};

const PART_BYTES: u64 = 8 << 20;
/// How many are kept. A machine may still be reading the one before the last.
const KEPT: usize = 2;

/// The names of a snapshot's files, each with those of its parts.
#[derive(Clone, Default)]
struct Inventory(BTreeMap<String, Vec<String>>);

impl Inventory {
    fn encode(&self) -> Bytes {
        self.0.iter().map(|(name, parts)| format!("{name} {}\n", parts.join(" "))).collect::<String>().into()
    }

    fn decode(body: &[u8]) -> Self {
        let file = |line: &str| {
            let mut words = line.split_whitespace().map(str::to_owned);
            Some((words.next()?, words.collect()))
        };
        Self(String::from_utf8_lossy(body).lines().filter_map(file).collect())
    }
}

/// The last snapshot that a process has stored.
#[derive(Default)]
pub(super) struct Uploaded {
    files: Inventory,
    /// After this term, another ledger may have deleted its parts.
    term: u64,
}

fn part_name(part: &str) -> String {
    format!("parts/{part}")
}

/// The number of the snapshot that first had `part`, and the part's hash. In version 1 a part had only that.
fn split_part(part: &str) -> (u64, &str) {
    part.split_once('-').map_or((0, part), |(number, hash)| (number_in(number).unwrap_or(u64::MAX), hash))
}

impl Bucket {
    /// Their names, the oldest first.
    fn snapshots(&self) -> Result<Vec<String>, Error> {
        self.objects.list("snapshots", "snapshots", usize::MAX)
    }

    pub fn has_snapshots(&self) -> Result<bool, Error> {
        Ok(!self.objects.list("snapshots", "snapshots", 1)?.is_empty())
    }

    /// The commit of the last snapshot, if every present key could start a machine from it.
    pub fn last_snapshot(&self) -> Result<Option<u64>, Error> {
        let Some(name) = self.snapshots()?.pop() else { return Ok(None) };
        let object = self.objects.get(&name)?.unwrap_or_default();
        let has_signed = |key| self.verify_by(&name, &object, std::slice::from_ref(key)).is_ok();
        Ok(number_in(&name).filter(|_| self.signer.public.iter().all(has_signed)))
    }

    /// The commit of the oldest snapshot that is kept. No machine needs an earlier commit.
    pub fn oldest_snapshot(&self) -> Result<u64, Error> {
        let mut verified = 0;
        for name in self.snapshots()?.iter().rev() {
            verified += usize::from(self.verify(name, &self.objects.get(name)?.unwrap_or_default()).is_ok());
            if verified == KEPT {
                return Ok(number_in(name).unwrap_or(0));
            }
        }
        Ok(0)
    }

    /// Stores a snapshot of the `store` of `directory`, unless it no longer `goes_on`. Returns its commit.
    pub fn snapshot(&self, directory: &Directory, store: &Store, goes_on: &dyn Fn() -> bool) -> Result<u64, Error> {
        let mut uploaded = lock(&self.uploaded);
        let (last, term) = store.with(|forest| Ok::<_, Error>((Link::require(forest)?, last_term(forest)?)))?;
        // A ledger that follows must not add to the snapshots of the one that leads.
        if last.writer != self.id && !last.is_start() {
            return Err(Error::Remote("the ledger has stopped leading".into()));
        }
        let known = if uploaded.term == term { uploaded.files.clone() } else { Inventory::default() };
        let files = self.store_files(directory, store, last.number, &known, goes_on)?;
        let name = format!("snapshots/{:020}", last.number);
        self.objects.put(&name, &self.signer.sign(&name, vec![files.encode()])?.parts)?;
        *uploaded = Uploaded { files, term };
        Ok(last.number)
    }

    /// Stores the parts of a snapshot at the commit `number` beforehand. Nobody comes to know of them.
    pub fn store_parts(&self, directory: &Directory, store: &Store, number: u64) -> Result<(), Error> {
        let mut uploaded = lock(&self.uploaded);
        uploaded.files = self.store_files(directory, store, number, &Inventory::default(), &|| true)?;
        Ok(())
    }

    fn store_files(
        &self,
        directory: &Directory,
        store: &Store,
        number: u64,
        known: &Inventory,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Inventory, Error> {
        let (disk, scratch) = (&**directory.disk(), directory.join(SCRATCH).join("upload"));
        disk.remove(&scratch)?;
        disk.create_directory(&scratch)?;
        let copy = scratch.join("db");
        let files = store.snapshot(&copy).and_then(|()| self.upload(disk, &copy, number, known, goes_on));
        disk.remove(&scratch)?;
        files
    }

    /// Runs `replace`, after which the database's table files may have other bytes under the same names.
    pub fn with_new_database(&self, replace: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let mut uploaded = lock(&self.uploaded);
        *uploaded = Uploaded::default();
        replace()
    }

    fn upload(
        &self,
        disk: &dyn Disk,
        copy: &Path,
        number: u64,
        known: &Inventory,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Inventory, Error> {
        let (mut stored, mut files) =
            (BTreeSet::from_iter(self.objects.list("parts", "parts", usize::MAX)?), known.clone());
        let names = disk.list(copy)?;
        // A table file never changes.
        files.0.retain(|name, parts| {
            name.ends_with(".sst") && names.contains(name) && parts.iter().all(|part| stored.contains(&part_name(part)))
        });
        let unchanged = files.clone();
        let verify = || Store::verify(disk, copy, |name| !unchanged.0.contains_key(name));
        verify()?;
        for name in names.into_iter().filter(|name| !unchanged.0.contains_key(name)) {
            let (file, mut parts) = (disk.open(&copy.join(&name), Mode::Read)?, Vec::new());
            let size = file.size()?;
            for start in (0..size).step_by(PART_BYTES as usize) {
                if !goes_on() {
                    return Err(Error::Remote("the ledger has stopped leading".into()));
                }
                let mut part = vec![0; PART_BYTES.min(size - start) as usize];
                file.read_at(&mut part, start)?;
                let name = format!("{number:020}-{}", Hash::of(&[&part]).hex());
                if stored.insert(part_name(&name)) {
                    self.objects.patient().put(&part_name(&name), &[part.into()])?;
                }
                parts.push(name);
            }
            files.0.insert(name, parts);
        }
        // A file may have been damaged while others were being stored. Its parts then belong to no snapshot, and are pruned.
        verify().map(|()| files)
    }

    /// Deletes the snapshots that are not kept, and the parts that no other has. The one at the commit `newest` must be sound.
    pub fn prune(&self, newest: u64) -> Result<(), Error> {
        let _alone = lock(&self.uploaded);
        // A later part may be of a snapshot that a successor is still storing.
        let parts = self.objects.list("parts", "parts", usize::MAX)?.into_iter();
        let mut unused = BTreeSet::from_iter(parts.filter(|name| split_part(name).0 < newest));
        let mut old = self.snapshots()?;
        let kept = old.split_off(old.partition_point(|name| number_in(name) <= Some(newest)).saturating_sub(KEPT));
        self.objects.delete(&old)?;
        for name in kept {
            // It need not verify to keep its parts. One that is gone has been replaced by a snapshot that may share them.
            let Some(object) = self.objects.get(&name)? else { return Ok(()) };
            String::from_utf8_lossy(&object).split_whitespace().for_each(|part| _ = unused.remove(&part_name(part)));
        }
        self.objects.delete(&Vec::from_iter(unused))
    }

    /// Makes a store at `path` from the last snapshot that verifies and is at one of these `commits`. `None` if there is no such
    /// snapshot at all.
    pub fn download_last(
        &self,
        disk: &Arc<dyn Disk>,
        path: &Path,
        commits: RangeInclusive<u64>,
    ) -> Result<Option<Store>, Error> {
        let mut damage = None;
        for name in
            self.snapshots()?.iter().rev().filter(|name| number_in(name).is_some_and(|it| commits.contains(&it)))
        {
            tracing::info!(url = self.objects.url, snapshot = name, "filling the directory from the bucket");
            let opened = self.download(&**disk, name, path).and_then(|()| {
                Store::verify(&**disk, path, |_| true)?;
                let store = Store::open(disk, path)?;
                Ok(commits.contains(&store.with(Link::require)?.number).then_some(store))
            });
            match opened {
                Err(error @ Error::Damaged(_)) => {
                    tracing::error!(error = %damage.insert(error), "a snapshot is passed over")
                }
                Ok(None) => (),
                opened => return opened,
            }
        }
        damage.map_or(Ok(None), Err)
    }

    /// Writes the snapshot `name` into `directory`, in place of all that is there.
    fn download(&self, disk: &dyn Disk, name: &str, directory: &Path) -> Result<(), Error> {
        let files = Inventory::decode(&self.verify(name, &self.objects.require(name)?)?.0);
        disk.remove(directory)?;
        disk.create_directory(directory)?;
        let names: Vec<String> = files.0.values().flatten().map(|part| part_name(part)).collect();
        let mut parts = names.chunks(BATCH).flat_map(|names| self.objects.patient().require_each(names));
        for (name, its_parts) in &files.0 {
            let file = disk.open(&directory.join(name), Mode::Create)?;
            for (part, object) in its_parts.iter().zip(&mut parts) {
                let bytes = object?.bytes;
                if Hash::of(&[&bytes]).hex() != split_part(part).1 {
                    return Err(self.objects.damaged(&part_name(part), "does not make its hash"));
                }
                file.write_at(&bytes, file.size()?)?;
            }
            file.sync()?;
        }
        disk.sync_directory(directory)?;
        // The hashes have shown that nothing is missing.
        Store::lower_watermark(disk, directory)
    }
}
