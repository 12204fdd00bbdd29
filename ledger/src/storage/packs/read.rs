//! Reading a piece: from memory, from the disk, or from the bucket.

use std::{
    io::ErrorKind,
    ops::Range,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use counterfoil_forest::{Error, File, Forest};
use lru::LruCache;

use super::{Frame, Piece, format};
use crate::storage::{Storage, bucket::only, lock};

/// A goal is read a page or a head at a time, so so many bytes of frames are kept decompressed.
const KEPT_BYTES: usize = 32 << 20;
/// What a frame takes besides its own bytes.
const FRAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Records,
    Content,
}

/// The frames that were read lately.
pub(crate) struct Frames(Mutex<Kept>);

struct Kept {
    /// By their goal's tree id and the index of their first event.
    frames: LruCache<(u64, u32, Part), Arc<Frame>>,
    bytes: usize,
    /// Rises whenever a pack is rewritten. What was read before that is not kept, in memory or on the disk.
    generation: u64,
}

impl Default for Frames {
    fn default() -> Self {
        Self(Mutex::new(Kept { frames: LruCache::unbounded(), bytes: 0, generation: 0 }))
    }
}

impl Frames {
    /// Drops them all, since a pack has been rewritten.
    pub fn forget(&self) {
        let mut kept = lock(&self.0);
        kept.frames.clear();
        (kept.bytes, kept.generation) = (0, kept.generation + 1);
    }

    fn generation(&self) -> u64 {
        lock(&self.0).generation
    }

    fn insert(&self, generation: u64, key: (u64, u32, Part), frame: &Arc<Frame>) {
        let (mut kept, bytes) = (lock(&self.0), |frame: &Frame| frame.bytes() + FRAME_BYTES);
        if kept.generation == generation && kept.frames.put(key, frame.clone()).is_none() {
            kept.bytes += bytes(frame);
        }
        while kept.bytes > KEPT_BYTES
            && let Some((_, oldest)) = kept.frames.pop_lru()
        {
            kept.bytes -= bytes(&oldest);
        }
    }
}

/// That `part` of `piece`, from the pack whose bytes `read` gives.
fn frame_in(piece: &Piece, part: Part, read: impl Fn(Range<u64>) -> Result<Bytes, Error>) -> Result<Frame, Error> {
    let find = || {
        let entries = format::index(&read)?;
        let entry = entries.into_iter().find(|it| (it.tree_id, it.start) == (piece.tree_id, piece.events.start));
        let entry = entry.ok_or_else(|| Error::Damaged("it lacks these events".into()))?;
        Frame::decode(&read(if part == Part::Records { entry.records } else { entry.content })?)
    };
    find().map_err(|error| match error {
        Error::Damaged(why) => Error::Damaged(format!("pack {} is damaged: {why}", piece.pack)),
        other => other,
    })
}

pub(crate) fn missing_pack(number: u64) -> Error {
    Error::Damaged(format!("pack {number} is missing"))
}

fn read_range(file: &dyn File, range: Range<u64>) -> Result<Bytes, Error> {
    // A damaged length must not decide how much memory is taken.
    if range.end > file.size()? {
        return Err(Error::Damaged("it is cut short".into()));
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    match file.read_at(&mut bytes, range.start) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::Damaged("it is cut short".into())),
        read => Ok(read.map(|()| bytes.into())?),
    }
}

impl Storage {
    /// Whether that `part` of `piece` is only in the bucket.
    pub(in crate::storage) fn is_remote(&self, piece: &Piece, part: Part) -> bool {
        self.bucket.is_some()
            && !lock(&self.frames.0).frames.contains(&(piece.tree_id, piece.events.start, part))
            && !self.packs.has(piece.pack)
    }

    pub(in crate::storage) fn frame(&self, forest: &Forest, piece: &Piece, part: Part) -> Result<Arc<Frame>, Error> {
        let (key, generation) = ((piece.tree_id, piece.events.start, part), self.frames.generation());
        if let Some(frame) = lock(&self.frames.0).frames.get(&key) {
            return Ok(frame.clone());
        }
        let on_disk = self.packs.file(piece.pack)?.map(|file| frame_in(piece, part, |it| read_range(&*file, it)));
        let frame = match (on_disk, &self.bucket) {
            (None | Some(Err(Error::Damaged(_))), Some(_)) => {
                let pack = self.fetch_pack(forest, piece.pack)?;
                frame_in(piece, part, |range| format::slice(&pack, range))?
            }
            (None, None) => return Err(missing_pack(piece.pack)),
            (Some(frame), _) => frame?,
        };
        let frame = Arc::new(frame);
        self.frames.insert(generation, key, &frame);
        Ok(frame)
    }

    /// The tree id of each piece in the pack with this `number`, if the disk has that.
    pub(in crate::storage) fn goals_in(&self, number: u64) -> Result<Vec<u64>, Error> {
        let Some(file) = self.packs.file(number)? else { return Ok(Vec::new()) };
        Ok(format::index(|range| read_range(&*file, range))?.iter().map(|entry| entry.tree_id).collect())
    }

    /// The pack with this `number` from the bucket. The disk gets a copy if it takes one.
    fn fetch_pack(&self, forest: &Forest, number: u64) -> Result<Bytes, Error> {
        let generation = self.frames.generation();
        let pack = only(self.require_bucket()?.fetch_packs(forest, &[number])?);
        // An erasure may have passed over the pack meanwhile, because the disk did not have it. One that is under way is not
        // waited for.
        if let Ok(_alone) = self.overwriting.try_lock()
            && generation == self.frames.generation()
            && let Err(error) = self.packs.write(number, &pack).map_err(Error::from).and_then(|()| self.trim_cache())
        {
            tracing::warn!(%error, "a pack cannot be cached");
        }
        Ok(pack)
    }
}
