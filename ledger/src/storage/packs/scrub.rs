//! Taking things out of packs: erased content, retired goals, and whole packs that were never entered.
//!
//! A row's key starts with the pack's number (u64). With no more than that, the pack goes. With a tree id (u64) after it, that goal's
//! pieces go. With a hash of the row after that, the row has the position (u32) of an erasure in that goal, and an `Erased` with what
//! it takes from this pack.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use counterfoil_forest::{Batch, Error, Forest, Table};
use counterfoil_proto::event::Erased;
use counterfoil_record::Sealed;
use counterfoil_tlog::Hash;
use prost::Message;

use super::{
    Frame, Piece,
    format::{self, Encoder, Entry},
};
use crate::storage::{
    Storage,
    disk::{
        Scrub, blank,
        rows::{self, BUCKET_PACK_SCRUBS, Changes, PACK_SCRUBS, Row},
    },
};

pub(super) fn stage_discarding(changes: &mut Changes, pack: u64) {
    changes.put(PACK_SCRUBS, pack.to_be_bytes(), []);
}

/// Has the pieces of the goal with the tree `tree_id` taken out of `pack`.
pub(crate) fn stage_dropping(changes: &mut Changes, pack: u64, tree_id: u64) {
    changes.put(PACK_SCRUBS, [pack, tree_id].map(u64::to_be_bytes).as_flattened(), []);
}

/// Has the content taken out of `pack` that `erased` lists of that goal, as the event at `by` says.
pub(crate) fn stage_blanking(changes: &mut Changes, pack: u64, tree_id: u64, erased: &Erased, by: u32) {
    let row = [&by.to_be_bytes()[..], &erased.encode_to_vec()].concat();
    changes.put(
        PACK_SCRUBS,
        [[pack, tree_id].map(u64::to_be_bytes).as_flattened(), &Hash::of(&[&row]).0].concat(),
        row,
    );
}

fn tree_id_in(key: &[u8]) -> Option<u64> {
    key.get(size_of::<u64>()..)?.try_get_u64().ok()
}

/// All that is to be taken out of one pack.
pub(crate) struct PackScrubs {
    pub pack: u64,
    rows: Vec<Row>,
}

impl PackScrubs {
    /// The rows of `table` for the pack with this number.
    pub fn of(forest: &Forest, table: Table, pack: u64) -> Result<Self, Error> {
        let prefix = pack.to_be_bytes();
        Ok(Self { pack, rows: rows::scan(forest, table, &prefix, |key| key.starts_with(&prefix), usize::MAX)? })
    }

    /// Those of the first pack from the number `from` on that has any.
    pub fn next(forest: &Forest, table: Table, from: u64) -> Result<Option<Self>, Error> {
        let first = rows::scan(forest, table, &from.to_be_bytes(), |_| true, 1)?.pop();
        first.map(|(key, _)| Self::of(forest, table, key.as_slice().try_get_u64()?)).transpose()
    }

    /// The tree ids of the goals that have rows in `table`. `None` stands for a pack that may have any goal.
    pub fn goals(forest: &Forest, table: Table) -> Result<Vec<Option<u64>>, Error> {
        Ok(rows::scan(forest, table, &[], |_| true, usize::MAX)?.iter().map(|(key, _)| tree_id_in(key)).collect())
    }

    /// Whether the whole pack goes.
    pub fn is_discard(&self) -> bool {
        self.rows.iter().any(|(key, _)| tree_id_in(key).is_none())
    }

    /// Whether no goal has a piece in the pack any more, so that it is no loss if it is damaged. That reads every piece's row.
    pub fn leave_nothing(&self, forest: &Forest) -> Result<bool, Error> {
        Ok(!Piece::packs(forest)?.contains(&self.pack))
    }

    /// `pack` without what they take. Only the content of the pieces that lose any is compressed again.
    pub fn apply(&self, pack: &Bytes) -> Result<Bytes, Error> {
        if self.rows.is_empty() {
            return Ok(pack.clone());
        }
        if self.is_discard() {
            return Ok(Bytes::new());
        }
        let (mut entries, mut targets) = (format::decode(pack)?, BTreeMap::<_, Vec<_>>::new());
        for (key, row) in &self.rows {
            let (tree_id, mut row) = (tree_id_in(key).unwrap_or_default(), row.as_slice());
            if row.is_empty() {
                entries.retain(|entry| entry.tree_id != tree_id);
                continue;
            }
            let by = row.try_get_u32()?;
            for (index, names) in Scrub::targets(&rows::message(row)?) {
                targets.entry((tree_id, index)).or_default().push((by, names));
            }
        }
        let mut encoder = Encoder::new()?;
        for Entry { tree_id, start, records, content } in &mut entries {
            let mut targets = targets.range((*tree_id, *start)..=(*tree_id, u32::MAX)).peekable();
            if targets.peek().is_none() {
                continue;
            }
            let (records, mut frame, mut is_changed) = (Frame::decode(records)?, Frame::decode(content)?, false);
            let items = targets.map(|((_, index), erasures)| ((index - *start) as usize, erasures));
            for (item, erasures) in items.take_while(|(item, _)| *item < records.len()) {
                for (by, names) in erasures {
                    let blank = blank(Sealed { record: records.get(item)?, content: frame.get(item)? }, names, *by)?;
                    is_changed |= blank != frame.get(item)?;
                    frame.get_mut(item)?.copy_from_slice(&blank);
                }
            }
            if is_changed {
                *content = encoder.encode(&frame)?;
            }
        }
        Ok(format::encode(&entries))
    }

    /// Deletes their rows from `table`.
    pub fn finish(&self, batch: &mut Batch<'_>, table: Table) {
        self.rows.iter().for_each(|(key, _)| batch.delete(table, key));
    }
}

impl Storage {
    /// Rewrites the packs on the disk that are due, and hands their rows on to the bucket. A damaged pack keeps its rows, and
    /// holds up no other. The caller must keep others from overwriting.
    pub(in crate::storage) fn scrub_packs(&self, forest: &Forest) -> Result<bool, Error> {
        let (mut from, mut outcome) = (0, Ok(true));
        while let Some(scrubs) = PackScrubs::next(forest, PACK_SCRUBS, from)? {
            if self.is_being_copied() {
                return Ok(false);
            }
            from = scrubs.pack + 1;
            let rewritten = self.rewrite_pack(forest, &scrubs);
            self.frames.forget();
            if let Err(Error::Damaged(why)) = rewritten {
                outcome = Err(Error::Damaged(format!("pack {} could not be rewritten: {why}", scrubs.pack)));
                continue;
            }
            rewritten?;
            let mut done = forest.batch();
            scrubs.finish(&mut done, PACK_SCRUBS);
            if self.bucket.is_some() {
                scrubs.rows.iter().for_each(|(key, row)| done.put(BUCKET_PACK_SCRUBS, key, row));
            }
            forest.write(done)?;
        }
        outcome
    }

    fn rewrite_pack(&self, forest: &Forest, scrubs: &PackScrubs) -> Result<(), Error> {
        let is_cached = self.bucket.is_some();
        let rewritten = match self.packs.read(scrubs.pack)? {
            Some(pack) => scrubs.apply(&pack.into()),
            None if is_cached || scrubs.is_discard() => Ok(Bytes::new()),
            None => Err(Error::Damaged("it is missing".into())),
        };
        match rewritten {
            Err(Error::Damaged(_)) if is_cached || scrubs.leave_nothing(forest)? => {
                Ok(self.packs.remove(scrubs.pack)?)
            }
            rewritten => Ok(self.packs.write(scrubs.pack, &rewritten?)?),
        }
    }
}
