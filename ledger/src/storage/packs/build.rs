//! Making packs: choosing the heads that are due, reading their goals, and the rows that enter the result.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use counterfoil_forest::{Error, Forest, is_far_ahead};
use counterfoil_record::read_record;
use counterfoil_tlog::Head;

use super::{
    Draft, Frame, Marks, Piece,
    format::{self, Encoder, Entry},
};
use crate::storage::{
    EventReader, Location, Point, Storage,
    disk::{
        Slot, content, damaged,
        journal::Trailer,
        rows::{self, Changes, SCRUBS},
    },
    lock, retirement,
};

/// A draft has at most so many heads and so many packs.
const HEADS: u64 = 32_768;
const PACKS: u64 = 8;
/// A pack takes no further piece, and a piece no further event, once it has so many bytes before compression. Reading one goal
/// fetches a whole pack, and an erasure rewrites one.
const FULL_BYTES: usize = 4 << 20;
/// Each read of a piece reads its pack's index.
const PIECES: usize = 1024;
/// So many events are read ahead at a time.
const AHEAD: u64 = 65_536;

/// How many heads are to be packed by the end of the next draft, if those from before the time `cutoff` are due at the time `now`.
pub(crate) fn due_heads(forest: &Forest, marks: &Marks, cutoff: u64, now: u64) -> Result<u64, Error> {
    let (mut due, mut limit) = (marks.heads, forest.last_tree_head()?.size.min(marks.heads + HEADS));
    while due < limit {
        let probe = limit - (limit - due) / 2;
        match forest.tree_head_at_or_after(probe)? {
            // A head that a wrong clock has dated must not hold up all that follow it.
            Some(over) if over.time <= cutoff || is_far_ahead(over.time, now) => due = probe,
            _ => limit = probe - 1,
        }
    }
    Ok(due)
}

/// The packs of a draft, before they are stored.
pub(crate) struct Made {
    /// Each with its number.
    pub packs: Vec<(u64, Bytes)>,
    pieces: Vec<Piece>,
    /// How many heads are packed with them.
    heads: u64,
}

/// The packs of a draft, while they are filled.
struct Builder<'a> {
    storage: &'a Storage,
    forest: &'a Forest,
    reader: EventReader<'a>,
    encoder: Encoder,
    /// The slots of the events whose erasure damage has kept from being finished.
    unfinished: BTreeSet<Vec<u8>>,
    first_pack: u64,
    packs: Vec<Bytes>,
    pieces: Vec<Piece>,
    /// The pieces of the next pack, and their size before compression.
    open: Vec<Entry<Bytes>>,
    open_bytes: usize,
    /// How many events of each goal are packed, by tree id.
    sizes: BTreeMap<u64, u64>,
}

impl Builder<'_> {
    fn is_full(&self) -> bool {
        self.packs.len() as u64 == PACKS
    }

    /// How many events of the goal with the tree `tree_id` need no packing any more.
    fn packed(&mut self, tree_id: u64) -> Result<u64, Error> {
        let packed = match self.sizes.get(&tree_id) {
            Some(packed) => *packed,
            None if retirement(self.forest, tree_id)?.is_some() => u64::MAX,
            None => Piece::packed_events(self.forest, tree_id)?.into(),
        };
        self.sizes.insert(tree_id, packed);
        Ok(packed)
    }

    /// Reads ahead what the first of these `heads` will have packed, and says for how many of them, at least one.
    fn read_ahead(&mut self, heads: &[(Head, u64)]) -> usize {
        let (mut slots, mut seen, mut count) = (Vec::new(), BTreeSet::new(), 0);
        while let Some((head, tree_id)) = heads.get(count).filter(|_| (slots.len() as u64) < AHEAD) {
            // Damage is met again when the goal has its turn.
            let packed = self.packed(*tree_id).unwrap_or(u64::MAX);
            if packed < head.size && seen.insert(*tree_id) {
                let mut tree = self.forest.tree(*tree_id);
                let end = tree.size().unwrap_or(0).min(packed + AHEAD);
                slots.extend(Slot::read(&mut tree, packed..end).unwrap_or_default());
            }
            count += 1;
        }
        self.reader.read_ahead(slots);
        count
    }

    /// Packs the goal of `head`, unless it is packed up to there, and says whether it is then. Its later events go with the earlier
    /// ones, so a goal that has gone quiet lies in one piece.
    fn add_head(&mut self, head: &Head, tree_id: u64) -> Result<bool, Error> {
        let mut packed = self.packed(tree_id)?;
        let size = if packed < head.size { self.forest.tree(tree_id).size()? } else { 0 };
        while packed < size && !self.is_full() {
            packed = self.add_piece(tree_id, packed, size)?;
        }
        self.sizes.insert(tree_id, packed);
        Ok(packed >= head.size)
    }

    /// Adds a piece with the events from `start` on, at most up to `size`, and returns where it ends. Each event is checked, so that
    /// no damage goes into a pack and takes the place of a copy that could be mended.
    fn add_piece(&mut self, tree_id: u64, start: u64, size: u64) -> Result<u64, Error> {
        let (mut tree, mut records, mut content) = (self.forest.tree(tree_id), Frame::default(), Frame::default());
        let mut end = start;
        while end < size && records.bytes() + content.bytes() < FULL_BYTES {
            let segment = tree.segment(end)?;
            let slot = Slot::in_segment(&segment, end)?;
            if self.unfinished.contains(&slot.encode()[..]) {
                return Err(Error::Damaged(format!("the erasure of event {end} could not be finished")));
            }
            let at = Location { tree_id, index: end as u32, slot };
            let event = self.reader.checked(at, Some(segment.leaf(end)))?;
            records.push(event.record);
            content.push(event.content);
            end += 1;
        }
        let group = if start == 0 { read_record(records.get(0)?).map_err(damaged)?.group } else { String::new() };
        let pack = self.first_pack + self.packs.len() as u64;
        self.pieces.push(Piece { tree_id, events: start as u32..end as u32, pack, group });
        self.open_bytes += records.bytes() + content.bytes();
        let (records, content) = (self.encoder.encode(&records)?, self.encoder.encode(&content)?);
        self.open.push(Entry { tree_id, start: start as u32, records, content });
        if self.open_bytes >= FULL_BYTES || self.open.len() == PIECES {
            self.close_pack();
        }
        Ok(end)
    }

    fn close_pack(&mut self) {
        self.packs.extend((!self.open.is_empty()).then(|| format::encode(&self.open)));
        (self.open, self.open_bytes) = Default::default();
    }

    /// Packs the goals of the heads from `from` up to `to`, or as many as there is room for. Returns how far it has come.
    fn add_heads(&mut self, from: u64, to: u64) -> Result<u64, Error> {
        let (heads, mut reached, mut prepared) = (self.forest.heads(from..to)?, from, 0);
        for (position, (head, tree_id)) in heads.iter().enumerate() {
            if position == prepared && !self.is_full() {
                prepared += self.read_ahead(&heads[position..]);
            }
            match self.add_head(head, *tree_id) {
                Ok(true) => reached += 1,
                Ok(false) => break,
                Err(error) => {
                    self.storage.damage.suspect(Some(head.goal), &error);
                    match error {
                        // What comes before a damaged goal is still packed.
                        Error::Damaged(_) if reached > from => break,
                        Error::Damaged(why) => {
                            return Err(Error::Damaged(format!(
                                "the goal with the key {} cannot be packed: {why}",
                                head.goal
                            )));
                        }
                        error => return Err(error),
                    }
                }
            }
        }
        self.close_pack();
        Ok(reached)
    }
}

impl Marks {
    /// Begins a draft that is to reach so many `heads`, in place of any that is left over.
    pub fn begin_draft(mut self, heads: u64, changes: &mut Changes) -> Self {
        self.discard_draft(changes);
        self.draft = Some(Draft { heads, first_pack: self.next_pack });
        self.next_pack += PACKS;
        self.stage(changes)
    }
}

impl Storage {
    /// Makes the packs of the draft in `marks`, in memory. `None` if they cannot be made now.
    pub fn make_packs(&self, forest: &Forest, marks: &Marks) -> Result<Option<Made>, Error> {
        let Some(draft) = marks.draft else { return Ok(None) };
        // The erasures from before the draft must be gone from what is read. Any later one discards the draft.
        let unfinished = match self.scrub_disk(forest) {
            Ok(true) => Vec::new(),
            Ok(false) => return Ok(None),
            Err(Error::Damaged(_)) => rows::scan(forest, SCRUBS, &[], |_| true, usize::MAX)?,
            Err(error) => return Err(error),
        };
        let mut builder = Builder {
            storage: self,
            forest,
            reader: EventReader::new(self, forest),
            encoder: Encoder::new()?,
            unfinished: unfinished.iter().filter_map(|(key, _)| Some(key.first_chunk::<16>()?.to_vec())).collect(),
            first_pack: draft.first_pack,
            packs: Vec::new(),
            pieces: Vec::new(),
            open: Vec::new(),
            open_bytes: 0,
            sizes: BTreeMap::new(),
        };
        let heads = builder.add_heads(marks.heads, draft.heads)?;
        Ok(Some(Made { packs: (draft.first_pack..).zip(builder.packs).collect(), pieces: builder.pieces, heads }))
    }

    /// Stores on the disk what has been `made` for this `draft`, and says whether that still stands. A bucket must have it already.
    pub fn store_packs(&self, forest: &Forest, draft: Option<Draft>, made: &Made) -> Result<bool, Error> {
        for (number, pack) in &made.packs {
            // Whoever discards the draft from now on waits for this, and then finds the file.
            let _alone = lock(&self.overwriting);
            if Marks::load(forest)?.draft != draft {
                return Ok(false);
            }
            self.packs.write(*number, pack)?;
        }
        Ok(true)
    }
}

impl Made {
    /// The rows that enter these packs, which hold only for as long as the `marks` are unchanged. Those must have their draft.
    pub fn rows(&self, forest: &Forest, mut marks: Marks) -> Result<Changes, Error> {
        let (mut changes, packed) = (Changes::default(), Point::of(&forest.tree_head_at_or_before(self.heads)?).commit);
        self.pieces.iter().for_each(|piece| piece.stage(&mut changes));
        // A content file is freed whole, so one that has begun to be packed takes no more.
        let closed = content::closing(Trailer::of(forest, packed)?.unwrap_or_default().content_end).max(marks.closed);
        (marks.heads, marks.packed, marks.closed, marks.draft) = (self.heads, packed, closed, None);
        marks.stage(&mut changes);
        Ok(changes)
    }
}
