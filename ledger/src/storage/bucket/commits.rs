//! The chain of commits: adding to it, and following it.
//!
//! A commit's body is the hash of the body before it, its writer's id (u128), the address (u64) and the length (u64) of its
//! content, and the [transcript](Batch::transcribe) of its rows. Integers are big-endian.
//!
//! Its object is the signed commit, the signed blob with its content if it has any, and the length (u64) of that. So one write stores
//! both, and an erasure replaces the blob without touching the chain. In version 1 the blob was an object of its own.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use counterfoil_forest::{Batch, Error, Forest};
use counterfoil_tlog::Hash;

use super::{
    Bucket,
    backend::BATCH,
    blobs, lock, number_in,
    objects::Outcome,
    signed::{body_hash, version},
};
use crate::storage::disk::rows::{BLOBS, SETTINGS, TERMS};

const LINK: &[u8] = b"last commit";
const EMPTIED: &str = "is empty, and no later snapshot stands in for it";
/// A standby that is behind reads about so much ahead.
const READ_AHEAD_BYTES: usize = 32 << 20;

pub(super) fn name(number: u64) -> String {
    format!("commits/{number:020}")
}

/// The signed commit in `object`, and its signed blob. That is `None` if it lies elsewhere, or cannot be told from the commit.
pub(super) fn split(object: &Bytes) -> (Bytes, Option<Bytes>) {
    let parts = || {
        let (rest, length) = object.split_last_chunk().filter(|_| version(object) > Some(1))?;
        let start = rest.len().checked_sub(u64::from_be_bytes(*length).try_into().ok()?)?;
        Some((object.slice(..start), Some(object.slice(start..rest.len()))))
    };
    parts().unwrap_or_else(|| (object.clone(), None))
}

/// The object with this signed `commit` and `blob`.
pub(super) fn join(commit: Vec<Bytes>, blob: Vec<Bytes>) -> Vec<Bytes> {
    let length = blob.iter().map(|part| part.len() as u64).sum::<u64>().to_be_bytes();
    [commit, blob, vec![Bytes::copy_from_slice(&length)]].concat()
}

/// The last commit that a store has from its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub number: u64,
    hash: Hash,
    /// The id of the process that wrote it. None has written the start of the chain.
    pub writer: u128,
}

impl Link {
    /// `None` for a store that has never had a bucket.
    pub fn load(forest: &Forest) -> Result<Option<Self>, Error> {
        let Some(row) = forest.get(SETTINGS, LINK)? else { return Ok(None) };
        let (mut row, mut hash) = (row.as_slice(), Hash::default());
        row.try_copy_to_slice(&mut hash.0)?;
        Ok(Some(Self { hash, number: row.try_get_u64()?, writer: row.try_get_u128()? }))
    }

    pub fn require(forest: &Forest) -> Result<Self, Error> {
        Self::load(forest)?.ok_or_else(|| Error::Damaged("it does not say where it is in its bucket".into()))
    }

    pub fn is_start(self) -> bool {
        self.writer == 0
    }

    pub fn remove(batch: &mut Batch<'_>) {
        batch.delete(SETTINGS, LINK);
    }

    pub fn stage(self, batch: &mut Batch<'_>) {
        batch.put(SETTINGS, LINK, &[&self.hash.0[..], &self.number.to_be_bytes(), &self.writer.to_be_bytes()].concat());
    }
}

/// The number of the commit with which the last term began.
pub(crate) fn last_term(forest: &Forest) -> Result<u64, Error> {
    let mut terms = forest.cursor(TERMS);
    Ok(terms.at_or_before(&u64::MAX.to_be_bytes())?.map_or(Ok(0), |(mut key, _)| key.try_get_u64())?)
}

/// A commit that has been read from the bucket and verified.
pub(crate) struct Commit {
    pub link: Link,
    previous: Hash,
    pub address: u64,
    /// That of its content.
    length: u64,
    /// The signed blob with that, if the commit's own object has it.
    blob: Option<Bytes>,
    pub content: Bytes,
    pub rows: Bytes,
}

impl Commit {
    fn blob_name(&self) -> String {
        blobs::name(self.link.number, self.address)
    }
}

impl Bucket {
    /// Stores `content` and the transcribed rows of `batch` as the commit after `last`, and adds to `batch` that it has.
    /// `None` means that another ledger has that number.
    pub fn commit(
        &self,
        last: Link,
        batch: &mut Batch<'_>,
        address: u64,
        content: &[u8],
    ) -> Result<Option<Link>, Error> {
        let (number, started) = (last.number + 1, self.machine.clock.monotonic());
        let mut blob = Vec::new();
        if !content.is_empty() {
            batch.put(BLOBS, &address.to_be_bytes(), &number.to_be_bytes());
            blob = self.signer.sign(&blobs::name(number, address), vec![Bytes::copy_from_slice(content)])?.parts;
        }
        let mut header = last.hash.0.to_vec();
        header.put_u128(self.id);
        header.put_u64(address);
        header.put_u64(content.len() as u64);
        let signed = self.signer.sign(&name(number), vec![header.into(), batch.take_transcript().into()])?;
        if self.objects.create(&name(number), &join(signed.parts, blob))? == Outcome::Lost {
            return Ok(None);
        }
        let link = Link { number, hash: signed.hash, writer: self.id };
        link.stage(batch);
        *lock(&self.confirmed) = started;
        self.is_commit_due.store(false, Ordering::Relaxed);
        Ok(Some(link))
    }

    /// Starts the chain with `body`, as of the commit `number`, unless it starts so already. `None` if it starts otherwise.
    pub fn begin_chain(&self, number: u64, body: Bytes) -> Result<Option<Link>, Error> {
        let (name, start) = (name(0), self.signer.sign(&name(0), vec![body])?);
        let object = join(start.parts, Vec::new());
        let found = match self.objects.get(&name)? {
            Some(found) => found,
            None if !self.objects.list("commits", "commits", 1)?.is_empty() => {
                return Err(self.objects.damaged(&name, "is missing"));
            }
            None => match self.objects.create(&name, &object)? {
                Outcome::Stored => object.concat().into(),
                Outcome::Lost => self.objects.require(&name)?,
            },
        };
        Ok((body_hash(&split(&found).0) == Some(start.hash)).then_some(Link { number, hash: start.hash, writer: 0 }))
    }

    /// Whether the writer is to commit even if it has nothing of its own.
    pub fn wants_commit(&self) -> bool {
        self.is_commit_due.load(Ordering::Relaxed)
    }

    /// How long ago this process last knew that the last commit was its own.
    pub fn since_confirmed(&self) -> Duration {
        self.machine.clock.monotonic().saturating_sub(*lock(&self.confirmed))
    }

    /// Looks whether `last` is still the last commit.
    pub fn confirm(&self, last: Link) -> Result<bool, Error> {
        let started = self.machine.clock.monotonic();
        let is_last = !self.has_commit(last.number + 1)?;
        if is_last {
            *lock(&self.confirmed) = started;
        }
        Ok(is_last)
    }

    /// Checks that the bucket has the commit `last`.
    pub fn require_commit(&self, last: Link) -> Result<(), Error> {
        let name = name(if last.is_start() { 0 } else { last.number });
        let why = match self.objects.get(&name)? {
            Some(object) if body_hash(&split(&object).0) == Some(last.hash) => return Ok(()),
            Some(object) if object.is_empty() => EMPTIED,
            Some(_) => "is not the one that this directory has; check --bucket",
            None => "is missing, and this directory has it; check --bucket",
        };
        Err(self.objects.damaged(&name, why))
    }

    /// Whether the commit `last` or the next has been emptied, so that a store which has come that far cannot go on.
    pub fn has_left_behind(&self, last: Link) -> Result<bool, Error> {
        for object in self.objects.get_each(&[last.number, last.number + 1].map(name)) {
            if object?.is_some_and(|object| object.bytes.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The error for a chain that lacks the commit after `last`.
    pub fn gap_after(&self, last: Link) -> Error {
        self.objects.damaged(&name(last.number + 1), "is missing, though it was written")
    }

    /// Whether the chain ends at `last`. A gap after it is an error, since filling that would fork the chain.
    pub fn ends_at(&self, last: Link) -> Result<bool, Error> {
        match self.objects.list("commits", &name(last.number), 1)?.first() {
            Some(_) if self.has_commit(last.number + 1)? => Ok(false),
            Some(later) if number_in(later).is_some() => Err(self.gap_after(last)),
            _ => Ok(true),
        }
    }

    pub fn has_commit(&self, number: u64) -> Result<bool, Error> {
        self.objects.has(&name(number))
    }

    /// The commit in `object`, as yet without its content.
    fn decode_commit(&self, number: u64, object: &Bytes) -> Result<Commit, Error> {
        if object.is_empty() {
            return Err(self.objects.damaged(&name(number), EMPTIED));
        }
        let (commit, blob) = split(object);
        let ((mut body, hash), mut previous) = (self.verify(&name(number), &commit)?, Hash::default());
        body.try_copy_to_slice(&mut previous.0)?;
        let (writer, address, length) = (body.try_get_u128()?, body.try_get_u64()?, body.try_get_u64()?);
        let link = Link { number, hash, writer };
        Ok(Commit { link, previous, address, length, blob, content: Bytes::new(), rows: body })
    }

    /// Each of these commits, or `None` if it is not there. One that fails spoils none before it.
    fn read_commits(&self, numbers: &[u64]) -> Vec<Result<Option<Commit>, Error>> {
        let names: Vec<String> = numbers.iter().copied().map(name).collect();
        let found = numbers.iter().zip(self.objects.get_each(&names));
        found.map(|(number, found)| found?.map(|it| self.decode_commit(*number, &it.bytes)).transpose()).collect()
    }

    /// The same with their content.
    fn read_whole_commits(&self, numbers: &[u64]) -> Vec<Result<Option<Commit>, Error>> {
        let commits = self.read_commits(numbers);
        let apart = commits.iter().flatten().flatten().filter(|commit| commit.length > 0 && commit.blob.is_none());
        let blob_names: Vec<String> = apart.map(Commit::blob_name).collect();
        let mut blobs: BTreeMap<_, _> = blob_names.iter().zip(self.objects.require_each(&blob_names)).collect();
        let mut add_content = |mut commit: Commit| {
            let blob_name = commit.blob_name();
            let (name, blob) = match blobs.remove(&blob_name) {
                Some(object) => (blob_name.clone(), Some(object?.bytes)),
                None => (name(commit.link.number), commit.blob.take().filter(|_| commit.length > 0)),
            };
            if let Some(blob) = blob {
                let verified = self.signer.verify(&blob_name, &blob, &self.signer.public);
                commit.content = verified.map_err(|why| self.objects.damaged(&name, &why))?.0;
            }
            if commit.content.len() as u64 != commit.length {
                return Err(self.objects.damaged(&name, "is not that of its commit"));
            }
            Ok(commit)
        };
        commits.into_iter().map(|commit| commit?.map(&mut add_content).transpose()).collect()
    }

    /// The error for a `commit` that does not continue the directory's.
    pub fn astray(&self, commit: &Commit) -> Error {
        let why =
            "does not follow what this directory has; if the bucket is right, serve a directory with only the keys";
        self.objects.damaged(&name(commit.link.number), why)
    }

    /// Gives `apply` each commit after `last`, for as long as there are more and `goes_on`. Says whether it has reached their end.
    pub fn follow(
        &self,
        last: &mut Link,
        goes_on: impl Fn() -> bool,
        mut apply: impl FnMut(&Commit) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let mut ahead = 1;
        loop {
            let numbers: Vec<u64> = (last.number + 1..).take(ahead).collect();
            for commit in self.read_whole_commits(&numbers) {
                let Some(commit) = commit? else { return Ok(true) };
                ahead =
                    (READ_AHEAD_BYTES / (commit.rows.len() + commit.content.len() + 1)).clamp(1, BATCH.min(ahead + 1));
                if commit.previous != last.hash {
                    return Err(self.astray(&commit));
                }
                apply(&commit)?;
                *last = commit.link;
            }
            if !goes_on() {
                return Ok(false);
            }
        }
    }

    /// Brings the rows of a store that is not being served up to the commit `target`.
    pub fn replay_rows(&self, forest: &Forest, target: Link) -> Result<(), Error> {
        let mut last = Link::require(forest)?;
        while last.number < target.number {
            let mut batch = forest.batch();
            for commit in self.read_commits(&Vec::from_iter((last.number + 1..=target.number).take(BATCH))) {
                let commit = commit?.ok_or_else(|| self.gap_after(last))?;
                if commit.previous != last.hash {
                    return Err(self.astray(&commit));
                }
                batch.replay(&commit.rows)?;
                last = commit.link;
            }
            last.stage(&mut batch);
            forest.write(batch)?;
        }
        if last == target { Ok(()) } else { Err(self.objects.damaged(&name(last.number), "is not this directory's")) }
    }
}
