//! Reading one tree, a goal's or the root log, from its segments.

use std::{ops::Range, rc::Rc};

use bytes::Buf;
use counterfoil_tlog::{
    Hash,
    merkle::{self, Frontier, Nodes},
};

use crate::{Cursor, Error, Segment, segment::LOWEST_STORED_LEVEL};

/// Proofs revisit the few segments around the leaf and at the tree's right edge.
const REMEMBERED: usize = 8;

pub(crate) fn segment_key(tree: u64, end: u64) -> [u8; 16] {
    (u128::from(tree) << 64 | u128::from(end)).to_be_bytes()
}

/// A reader of one stored tree. The functions of [`merkle`] make proofs from it, with a logarithmic number of reads.
pub struct Tree<'a> {
    cursor: Cursor<'a>,
    id: u64,
    /// Where the segment ends at which the cursor stands.
    end: Option<u64>,
    recent: Vec<Rc<Segment>>,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(cursor: Cursor<'a>, id: u64) -> Self {
        Self { cursor, id, end: None, recent: Vec::new() }
    }

    /// The segment that holds leaf `index`.
    pub fn segment(&mut self, index: u64) -> Result<Rc<Segment>, Error> {
        if let Some(segment) = self.recent.iter().rev().find(|segment| segment.range.contains(&index)) {
            return Ok(segment.clone());
        }
        let row = match self.end.take() {
            Some(end) if end == index => self.cursor.forward()?,
            _ => self.cursor.at_or_after(&segment_key(self.id, index.saturating_add(1)))?,
        };
        let segment =
            decode(self.id, row)?.ok_or_else(|| Error::OutOfRange("the tree has not reached that size".into()))?;
        if !segment.range.contains(&index) {
            return Err(Error::Damaged(format!("the segment with leaf {index} is missing")));
        }
        self.end = Some(segment.range.end);
        Ok(self.remember(segment))
    }

    /// The number of leaves that are stored.
    pub fn size(&mut self) -> Result<u64, Error> {
        self.size_at(u64::MAX)
    }

    /// The number of leaves that a goal had when the root log had `log_size` heads.
    pub fn size_at(&mut self, log_size: u64) -> Result<u64, Error> {
        self.end = None;
        let row = self.cursor.at_or_before(&segment_key(self.id, u64::MAX))?;
        let Some(last) = decode(self.id, row)?.map(|last| self.remember(last)) else { return Ok(0) };
        // The answer lies in `low..=high`. Nearly always the first probe settles it.
        let (mut low, mut high, mut probe) = (0, last.range.end, last);
        loop {
            if probe.position < log_size {
                low = probe.range.end;
            } else {
                high = probe.range.start;
            }
            if low >= high {
                return Ok(low);
            }
            probe = self.segment(low.midpoint(high))?;
        }
    }

    /// The leaf hashes in `range`.
    pub fn leaves(&mut self, range: Range<u64>) -> Result<Vec<Hash>, Error> {
        range.map(|index| Ok(self.segment(index)?.leaf(index))).collect()
    }

    /// The root at `size` leaves.
    pub fn root(&mut self, size: u64) -> Result<Hash, Error> {
        merkle::root(self, size)
    }

    /// The proof that the tree only grew from `old` to `new` leaves. From 0 it is empty.
    pub fn consistency(&mut self, old: u64, new: u64) -> Result<Vec<Hash>, Error> {
        match self.size()? {
            size if new > size => {
                Err(Error::OutOfRange(format!("the tree has size {size}, and has not reached {new}")))
            }
            _ if old > new => Err(Error::BadRequest(format!("the old size {old} is above the new size {new}"))),
            _ if old == 0 => Ok(Vec::new()),
            _ => merkle::prove_consistency(self, old, new),
        }
    }

    fn remember(&mut self, segment: Segment) -> Rc<Segment> {
        if self.recent.len() == REMEMBERED {
            self.recent.remove(0);
        }
        let segment = Rc::new(segment);
        self.recent.push(segment.clone());
        segment
    }
}

fn decode(tree: u64, row: Option<(&[u8], &[u8])>) -> Result<Option<Segment>, Error> {
    let Some((mut key, row)) = row else { return Ok(None) };
    if key.try_get_u64()? != tree {
        return Ok(None);
    }
    Segment::decode(key.try_get_u64()?, row.to_vec()).map(Some)
}

impl Nodes for Tree<'_> {
    type Error = Error;

    fn node(&mut self, level: u32, index: u64) -> Result<Hash, Error> {
        let (first, last) = (index << level, (index << level) + ((1 << level) - 1));
        if level >= LOWEST_STORED_LEVEL {
            return Ok(self.segment(last)?.node(level, last));
        }
        Ok((first..=last)
            .map(|index| Ok(self.segment(index)?.leaf(index)))
            .collect::<Result<Frontier, Error>>()?
            .root())
    }
}
