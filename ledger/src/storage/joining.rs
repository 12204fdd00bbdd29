//! Tying a directory to a bucket, before it is served: moving its ledger onto an empty one, or filling it from one that is not.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use counterfoil_forest::{Error, Forest, Store};
use counterfoil_service::{Directory, RESTORED, SCRATCH};

use super::{
    Storage,
    bucket::{Bucket, Link},
    check, content_end,
    directory::{CONTENT, DB, HALTED, PACKS},
    disk::{
        Fingerprints,
        content::{ContentFiles, Extent, file_start},
        journal::Trailer,
        rows::BLOBS,
    },
    fetch,
    mend::LocalState,
    packs::{Marks, Piece, missing_pack},
};

/// The content of a ledger that is moved is stored in blobs of about this size.
const BLOB_BYTES: u64 = 4 << 20;

/// The store of `directory`. One that is missing, empty or too damaged to be mended in place is taken from the bucket.
pub(super) fn open_or_fill(bucket: &Bucket, directory: &Directory) -> Result<Store> {
    if !directory.has(DB) {
        bucket.probe()?;
        return fill(bucket, directory);
    }
    let opened = Store::open(directory.disk(), &directory.join(DB)).and_then(|store| {
        let is_empty = store.with(|forest| {
            Fingerprints::load(forest).and(fetch::fetched_from(forest))?;
            Ok::<_, Error>(LocalState::read(forest)?.link.is_none() && Trailer::last(forest)?.commit == 0)
        })?;
        Ok((store, is_empty))
    });
    match opened {
        Ok((store, true)) if bucket.has_snapshots()? => drop(store),
        Err(error @ (Error::Damaged(_) | Error::Forgotten(_))) if bucket.has_snapshots()? => {
            tracing::error!(%error, "the store is taken anew from the bucket");
        }
        opened => return Ok(opened?.0),
    }
    bucket.probe()?;
    fill(bucket, directory)
}

/// Fills `directory` from the last snapshot that verifies.
pub(super) fn fill(bucket: &Bucket, directory: &Directory) -> Result<Store> {
    let (disk, draft, url) = (directory.disk(), directory.join(SCRATCH).join("download"), bucket.url());
    let Some(store) = bucket.download_last(disk, &draft, 0..=u64::MAX).context("no snapshot verifies")? else {
        bail!(
            "{url} holds no ledger yet, and this directory has none to put there; start the one that `init` made first"
        )
    };
    // The store goes first and comes last, so that a crash in between leaves none.
    if directory.has(DB) {
        let discarded = directory.join(SCRATCH).join("discarded");
        disk.remove(&discarded).and_then(|()| disk.rename(&directory.join(DB), &discarded))?;
    }
    store.with(|forest| start_without_content(directory, forest))?;
    drop(store);
    Store::install(&**disk, &draft, &directory.join(DB))?;
    Ok(Store::open(disk, &directory.join(DB))?)
}

/// Removes all content and packs from `directory`, and notes that in the `forest` of a snapshot, which is to become its store.
pub(super) fn start_without_content(directory: &Directory, forest: &Forest) -> Result<(), Error> {
    [CONTENT, PACKS].into_iter().try_for_each(|folder| directory.remove(folder))?;
    let (end, mut batch) = (content_end(forest)?, forest.batch());
    fetch::set_fetched_from(&mut batch, end);
    ContentFiles::new(directory.disk().clone(), directory.join(CONTENT)).extend_to(end)?;
    forest.write(batch)
}

impl Storage {
    /// Moves the ledger onto its bucket, if it has one and is not there yet.
    pub(super) fn join_bucket(&self) -> Result<()> {
        // Left over from a process that was killed.
        drop(self.machine.disk.remove(&self.directory.join(SCRATCH)));
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let link = self.store.with(Link::load)?;
        if link.is_none_or(Link::is_start) {
            bucket.probe()?;
            // A ledger that is in the bucket already gains nothing by stopping, and reports the copies with each erasure.
            if link.is_none() {
                bucket.require_no_copies()?;
            }
            self.move_onto(bucket, link).with_context(|| format!("cannot move the ledger onto {}", bucket.url()))?;
        }
        // A copy can lack nothing that the bucket will not give it.
        Ok(self.directory.remove(RESTORED)?)
    }

    /// Stores all that the directory has, or finishes that. `link` is its start of the chain, if it has got so far.
    fn move_onto(&self, bucket: &Bucket, link: Option<Link>) -> Result<()> {
        let is_moved = bucket.has_snapshots()?;
        if !is_moved {
            let mut first = None;
            self.store
                .with(|forest| check::all(self, forest, &mut |damage| _ = first.get_or_insert(damage), &|_| ()))?;
            first.map_or(Ok(()), |damage| Err(Error::Damaged(damage)))?;
        }
        let start = link.map_or_else(|| self.begin_chain(bucket), Ok)?;
        bucket.require_commit(start)?;
        let spans = self.store.with(cut)?;
        if !is_moved {
            tracing::info!(url = bucket.url(), "moving the ledger onto the bucket");
            bucket.store_content(&spans, |span| self.read_span(span))?;
            let read = |number| self.packs.read(number)?.map(Bytes::from).ok_or_else(|| missing_pack(number));
            bucket.create_lacking_packs(&Vec::from_iter(self.store.with(Piece::packs)?), read)?;
            bucket.store_parts(&self.directory, &self.store, start.number)?;
        }
        // Up to here the directory can still be served without the bucket.
        self.store.with(|forest| {
            let mut batch = forest.batch();
            start.stage(&mut batch);
            bucket.stage_signers(&mut batch);
            spans.iter().for_each(|span| batch.put(BLOBS, &span.start.to_be_bytes(), &0_u64.to_be_bytes()));
            forest.write(batch)
        })?;
        if !is_moved {
            bucket.snapshot(&self.directory, &self.store, &|| true)?;
        }
        Ok(())
    }

    /// The chain's first commit says what the directory held when it was moved. So a move that was cut short can go on, and no
    /// other history can join it.
    fn begin_chain(&self, bucket: &Bucket) -> Result<Link> {
        let (last, root) =
            self.store.with(|forest| Ok::<_, Error>((Trailer::last(forest)?, forest.last_tree_head()?.root)))?;
        let numbers = [self.fingerprints.identity(), last.commit, last.time].map(u64::to_be_bytes).concat();
        ensure!(
            bucket.has_commit(0)? || !self.directory.has(RESTORED) && !self.directory.has(HALTED),
            "a restored or halted ledger cannot move onto a bucket; serve it without --bucket until it takes events"
        );
        bucket.begin_chain(last.commit, [&numbers[..], &root.0].concat().into())?.with_context(|| {
            format!(
                "{} holds another history than this directory. To follow that one, serve a directory with only its `keys`; to move \
                 this one, give an empty prefix",
                bucket.url()
            )
        })
    }

    fn read_span(&self, &Range { start: address, end }: &Range<u64>) -> Result<Bytes, Error> {
        let length = if file_start(end) <= address { end - address } else { self.content.rest_of_file(address)? };
        self.content.reader().read(Extent { address, length: length as u32 }).map(Bytes::from)
    }
}

/// The addresses of the blobs into which a store's content is cut. Each holds whole commits, and lies in one file.
fn cut(forest: &Forest) -> Result<Vec<Range<u64>>, Error> {
    let (last, marks) = (Trailer::last(forest)?, Marks::load(forest)?);
    let (mut starts, mut start) = (vec![marks.freed_content], marks.freed_content);
    for commit in marks.freed + 1..=last.commit {
        let Some(Trailer { content_end: end, .. }) = Trailer::of(forest, commit)? else { continue };
        if file_start(end) > start || end.saturating_sub(start) >= BLOB_BYTES {
            start = if file_start(end) > start { file_start(end) } else { end };
            starts.push(start);
        }
    }
    starts.retain(|start| *start < last.content_end);
    starts.push(last.content_end);
    Ok(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
}
