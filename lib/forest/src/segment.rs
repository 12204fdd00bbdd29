//! A run of leaves of one tree, with the inner nodes that they completed, as one row.
//!
//! The layout is: the number of leaves (u32), a position in the root log (u64), the leaf hashes, the inner nodes in
//! the order in which they were completed, and the owner's attachment. Integers are big-endian.

use std::ops::Range;

use bytes::{Buf, BufMut};
use counterfoil_tlog::{Hash, merkle::Frontier};

use crate::Error;

/// Nodes below this level are not stored. Each takes at most seven hashes to recompute, and leaving them out saves
/// nearly half of the space.
pub(crate) const LOWEST_STORED_LEVEL: u32 = 4;
const HEADER: usize = 12;

/// The number of stored inner nodes in a tree of `size` leaves.
fn stored_nodes(size: u64) -> u64 {
    let lowest = size >> LOWEST_STORED_LEVEL;
    2 * lowest - u64::from(lowest.count_ones())
}

/// One stored run of a tree.
#[derive(Debug)]
pub struct Segment {
    /// The indexes of its leaves.
    pub range: Range<u64>,
    /// For a goal, the position in the root log of the head that added it.
    pub position: u64,
    row: Vec<u8>,
}

impl Segment {
    /// Appends `leaves` to `frontier`, and returns the row that holds them.
    pub(crate) fn encode(frontier: &mut Frontier, leaves: &[Hash], position: u64, attachment: &[u8]) -> Vec<u8> {
        let mut row = Vec::with_capacity(HEADER + 36 * leaves.len() + 64 + attachment.len());
        row.put_u32(u32::try_from(leaves.len()).expect("a segment has few leaves"));
        row.put_u64(position);
        leaves.iter().for_each(|leaf| row.put_slice(&leaf.0));
        for leaf in leaves {
            frontier.push(*leaf, |level, node| {
                if level >= LOWEST_STORED_LEVEL {
                    row.put_slice(&node.0);
                }
            });
        }
        row.put_slice(attachment);
        row
    }

    /// Reads the row of the segment that took its tree to `end` leaves.
    pub(crate) fn decode(end: u64, row: Vec<u8>) -> Result<Self, Error> {
        let damaged = || Error::Damaged(format!("the segment that ends at leaf {end} is malformed"));
        let mut header = row.as_slice();
        let (count, position) = (header.try_get_u32()?, header.try_get_u64()?);
        let start = end.checked_sub(count.into()).filter(|_| count > 0).ok_or_else(damaged)?;
        let segment = Self { range: start..end, position, row };
        if segment.offset_after(end) > segment.row.len() { Err(damaged()) } else { Ok(segment) }
    }

    /// Appends its leaves to `frontier`, and says whether it starts there and its inner nodes are the ones that result.
    pub fn continues(&self, frontier: &mut Frontier) -> bool {
        let leaves: Vec<Hash> = self.range.clone().map(|index| self.leaf(index)).collect();
        frontier.size() == self.range.start
            && Self::encode(frontier, &leaves, self.position, self.attachment()) == self.row
    }

    /// The hash of the leaf at `index`, which must be in [`Self::range`].
    pub fn leaf(&self, index: u64) -> Hash {
        self.hash_at(HEADER + 32 * (index - self.range.start) as usize)
    }

    /// All its leaf hashes, one after another.
    pub fn leaf_bytes(&self) -> &[u8] {
        &self.row[HEADER..self.offset_after(self.range.start)]
    }

    /// The stored node at `level` whose last leaf is `last`, which must be in [`Self::range`].
    pub(crate) fn node(&self, level: u32, last: u64) -> Hash {
        self.hash_at(self.offset_after(last) + 32 * (level - LOWEST_STORED_LEVEL) as usize)
    }

    /// What the owner stored with it.
    pub fn attachment(&self) -> &[u8] {
        &self.row[self.offset_after(self.range.end)..]
    }

    /// Where the nodes end that were complete at `size` leaves.
    fn offset_after(&self, size: u64) -> usize {
        let Range { start, end } = self.range;
        HEADER + 32 * (end - start + stored_nodes(size) - stored_nodes(start)) as usize
    }

    fn hash_at(&self, offset: usize) -> Hash {
        let mut hash = Hash::default();
        hash.0.copy_from_slice(&self.row[offset..offset + 32]);
        hash
    }
}
