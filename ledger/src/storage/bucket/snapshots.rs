//! Snapshots: RocksDB's files, so that a new machine need not replay every commit. They hold no content.
//!
//! A file is stored in parts, each named by its SHA-256, so a snapshot adds only what is new. Its body has a line for each file:
//! the name and the hashes of its parts. A snapshot is only a shortcut. One that does not verify is passed over for the one
//! before, and the first is kept for good. Every table file is checked before it is stored, so that damage on one machine
//! reaches no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use counterfoil_forest::{Disk, Error, Mode, Store};
use counterfoil_service::{Directory, SCRATCH};
use counterfoil_tlog::Hash;

use super::{Bucket, Link, backend::BATCH, lock, number_in};

const PART_BYTES: u64 = 8 << 20;
/// How many are kept beside the first. A machine may still be reading the one before the last.
const KEPT: usize = 2;

/// The names of a snapshot's files, each with those of its parts.
#[derive(Clone, Default)]
pub(super) struct Inventory(BTreeMap<String, Vec<String>>);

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

fn part_name(hash: &str) -> String {
    format!("parts/{hash}")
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

    /// Stores a snapshot of the `store` of `directory`, unless it no longer `goes_on`. Returns its commit.
    pub fn snapshot(&self, directory: &Directory, store: &Store, goes_on: &dyn Fn() -> bool) -> Result<u64, Error> {
        let number = store.with(Link::require)?.number;
        let (name, files) = (format!("snapshots/{number:020}"), self.store_parts(directory, store, goes_on)?);
        self.objects.put(&name, &self.signer.sign(&name, vec![files])?.parts)?;
        Ok(number)
    }

    /// All of [`Self::snapshot`] but its last step, by which others come to know of it. Returns the snapshot's body.
    pub fn store_parts(
        &self,
        directory: &Directory,
        store: &Store,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Bytes, Error> {
        let (disk, scratch, mut uploaded) =
            (&**directory.disk(), directory.join(SCRATCH).join("upload"), lock(&self.uploaded));
        disk.remove(&scratch)?;
        disk.create_directory(&scratch)?;
        let copy = scratch.join("db");
        let files = store.snapshot(&copy).and_then(|()| self.upload(disk, &copy, &uploaded, goes_on));
        disk.remove(&scratch)?;
        *uploaded = files?;
        Ok(uploaded.encode())
    }

    /// Runs `replace`, after which the database's table files may have other bytes under the same names.
    pub fn with_new_database(&self, replace: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let mut uploaded = lock(&self.uploaded);
        *uploaded = Inventory::default();
        replace()
    }

    fn upload(
        &self,
        disk: &dyn Disk,
        copy: &Path,
        known: &Inventory,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Inventory, Error> {
        let (mut stored, mut files) =
            (BTreeSet::from_iter(self.objects.list("parts", "parts", usize::MAX)?), known.clone());
        let names = disk.list(copy)?;
        // A table file never changes.
        files.0.retain(|name, parts| {
            name.ends_with(".sst") && names.contains(name) && parts.iter().all(|hash| stored.contains(&part_name(hash)))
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
                let hash = Hash::of(&[&part]).hex();
                if stored.insert(part_name(&hash)) {
                    self.objects.patient().put(&part_name(&hash), &[part.into()])?;
                }
                parts.push(hash);
            }
            files.0.insert(name, parts);
        }
        // A file may have been damaged while others were being stored. Its parts then belong to no snapshot, and are pruned.
        verify().map(|()| files)
    }

    /// Deletes the snapshots that are not kept, and the parts that only they have.
    pub fn prune(&self) -> Result<(), Error> {
        // Listed first, so that a ledger that is paused here deletes no part that its successor adds.
        let mut unused = BTreeSet::from_iter(self.objects.list("parts", "parts", usize::MAX)?);
        let mut kept = self.snapshots()?;
        let old: Vec<String> =
            if kept.len() > KEPT + 1 { kept.drain(1..kept.len() - KEPT).collect() } else { Vec::new() };
        self.objects.delete(&old)?;
        for name in kept {
            // It need not verify to keep its parts.
            let object = self.objects.get(&name)?.unwrap_or_default();
            String::from_utf8_lossy(&object).split_whitespace().for_each(|hash| _ = unused.remove(&part_name(hash)));
        }
        self.objects.delete(&Vec::from_iter(unused))
    }

    /// Makes a store at `path` from the last snapshot that verifies and is at the commit `latest` or before. `None` if there is no
    /// snapshot at all.
    pub fn download_last(&self, disk: &Arc<dyn Disk>, path: &Path, latest: u64) -> Result<Option<Store>, Error> {
        let mut damage = None;
        for name in self.snapshots()?.iter().rev().filter(|name| number_in(name) <= Some(latest)) {
            tracing::info!(url = self.objects.url, snapshot = name, "filling the directory from the bucket");
            let opened = self.download(&**disk, name, path).and_then(|()| {
                Store::verify(&**disk, path, |_| true)?;
                let store = Store::open(disk, path)?;
                Ok((store.with(Link::require)?.number <= latest).then_some(store))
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
        let names: Vec<String> = files.0.values().flatten().map(|hash| part_name(hash)).collect();
        let mut parts = names.chunks(BATCH).flat_map(|names| self.objects.patient().require_each(names));
        for (name, hashes) in &files.0 {
            let file = disk.open(&directory.join(name), Mode::Create)?;
            for (hash, part) in hashes.iter().zip(&mut parts) {
                let part = part?.bytes;
                if Hash::of(&[&part]).hex() != *hash {
                    return Err(self.objects.damaged(&part_name(hash), "does not make its hash"));
                }
                file.write_at(&part, file.size()?)?;
            }
            file.sync()?;
        }
        disk.sync_directory(directory)?;
        // The hashes have shown that nothing is missing.
        Store::lower_floor(disk, directory)
    }
}
