//! RFC 6962 trees: growing one, and making and checking its proofs.
//!
//! A proof is the roots of a list of leaf ranges, and that list follows from the sizes alone. Prover and verifier use
//! the same list, so a proof has exactly one lawful length and no part of it says where it belongs.

use std::ops::Range;

use crate::{Error, Hash};

/// Gives the stored nodes of one tree.
pub trait Nodes {
    /// Why a node could not be read.
    type Error: From<Error>;

    /// The root of the perfect subtree over leaves `index << level .. (index + 1) << level`.
    fn node(&mut self, level: u32, index: u64) -> Result<Hash, Self::Error>;
}

/// The right edge of a tree: all that it takes to append to it and to compute its root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Reads the frontier that a tree had at `size` leaves.
    pub fn load<N: Nodes>(nodes: &mut N, size: u64) -> Result<Self, N::Error> {
        Ok(Self { size, peaks: peaks(nodes, 0..size)? })
    }

    /// The frontier of a tree with `size` leaves and these `peaks`. `None` if such a tree has more or fewer.
    pub fn of(size: u64, peaks: Vec<Hash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks })
    }

    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The roots of the perfect subtrees that make up the tree, the largest first.
    pub fn peaks(&self) -> &[Hash] {
        &self.peaks
    }

    /// Appends a leaf. `completed` gets the level and hash of each inner node that this finishes, the lowest first.
    pub fn push(&mut self, leaf: Hash, mut completed: impl FnMut(u32, &Hash)) {
        let mut hash = leaf;
        let joined = self.peaks.len() - self.size.trailing_ones() as usize;
        for (left, level) in self.peaks.drain(joined..).rev().zip(1..) {
            hash = Hash::node(&left, &hash);
            completed(level, &hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    /// The tree's root.
    pub fn root(&self) -> Hash {
        fold(&self.peaks)
    }
}

impl FromIterator<Hash> for Frontier {
    fn from_iter<I: IntoIterator<Item = Hash>>(leaves: I) -> Self {
        let mut frontier = Self::default();
        leaves.into_iter().for_each(|leaf| frontier.push(leaf, |_, _| ()));
        frontier
    }
}

/// The root that a tree had at `size` leaves.
pub fn root<N: Nodes>(nodes: &mut N, size: u64) -> Result<Hash, N::Error> {
    Ok(fold(&peaks(nodes, 0..size)?))
}

/// The path from leaf `index` to the root of the tree of `size` leaves.
pub fn prove_inclusion<N: Nodes>(nodes: &mut N, index: u64, size: u64) -> Result<Vec<Hash>, N::Error> {
    roots(nodes, inclusion_ranges(index, size)?)
}

/// The proof that the tree of `new` leaves begins with the tree of `old` leaves.
pub fn prove_consistency<N: Nodes>(nodes: &mut N, old: u64, new: u64) -> Result<Vec<Hash>, N::Error> {
    roots(nodes, consistency_ranges(old, new)?)
}

/// Checks that `leaf` is leaf `index` of the tree with `size` leaves and `root`.
pub fn verify_inclusion(leaf: &Hash, index: u64, size: u64, path: &[Hash], root: &Hash) -> Result<(), Error> {
    let ranges = inclusion_ranges(index, size)?;
    check_length("inclusion", path, &ranges)?;
    let reached = ranges.iter().zip(path).fold(*leaf, |hash, (range, sibling)| {
        if range.start > index { Hash::node(&hash, sibling) } else { Hash::node(sibling, &hash) }
    });
    if reached != *root {
        return Err(Error::BadProof(format!("the path from leaf {index} of {size} leads to another root")));
    }
    Ok(())
}

/// Checks that the tree `new` begins with the tree `old`. Each is a size and a root.
///
/// As in RFC 6962, nothing is proven from the empty tree: it is a prefix of every tree, so a caller that accepts it
/// does so on purpose.
pub fn verify_consistency(old: (u64, &Hash), new: (u64, &Hash), path: &[Hash]) -> Result<(), Error> {
    let ranges = consistency_ranges(old.0, new.0)?;
    check_length("consistency", path, &ranges)?;
    let mut steps = ranges.iter().zip(path);
    // The climb starts at the last perfect subtree of the old tree. The proof leaves it out when it is the old root.
    let seed = if old.0 == new.0 || old.0.is_power_of_two() { None } else { steps.next() };
    let mut before = *seed.map_or(old.1, |(_, hash)| hash);
    let mut after = before;
    for (range, hash) in steps {
        if range.start >= old.0 {
            after = Hash::node(&after, hash);
        } else {
            before = Hash::node(hash, &before);
            after = Hash::node(hash, &after);
        }
    }
    if (&before, &after) != (old.1, new.1) {
        return Err(Error::BadProof(format!("the tree of {} does not begin with the tree of {}", new.0, old.0)));
    }
    Ok(())
}

fn inclusion_ranges(index: u64, size: u64) -> Result<Vec<Range<u64>>, Error> {
    if index >= size {
        return Err(Error::OutOfRange(format!("a tree of size {size} has no leaf {index}")));
    }
    Ok(descend(size, index, |around| around.end - around.start == 1).0)
}

fn consistency_ranges(old: u64, new: u64) -> Result<Vec<Range<u64>>, Error> {
    if old == 0 || old > new {
        return Err(Error::OutOfRange(format!("no consistency proof leads from size {old} to size {new}")));
    }
    let (mut ranges, seed) = descend(new, old - 1, |around| around.end == old);
    if seed.start > 0 {
        ranges.insert(0, seed);
    }
    Ok(ranges)
}

/// Walks from the root towards leaf `index` until `arrived`. Returns the siblings passed, the lowest first, and the
/// subtree reached.
fn descend(size: u64, index: u64, arrived: impl Fn(&Range<u64>) -> bool) -> (Vec<Range<u64>>, Range<u64>) {
    let (mut around, mut siblings) = (0..size, Vec::new());
    while !arrived(&around) {
        let middle = around.start + (1 << (around.end - around.start - 1).ilog2());
        let (left, right) = (around.start..middle, middle..around.end);
        let (next, sibling) = if index < middle { (left, right) } else { (right, left) };
        siblings.push(sibling);
        around = next;
    }
    siblings.reverse();
    (siblings, around)
}

fn check_length(kind: &str, path: &[Hash], ranges: &[Range<u64>]) -> Result<(), Error> {
    if path.len() != ranges.len() {
        let (has, needs) = (path.len(), ranges.len());
        return Err(Error::BadProof(format!("the {kind} path has {has} hashes where these sizes need {needs}")));
    }
    Ok(())
}

fn roots<N: Nodes>(nodes: &mut N, ranges: Vec<Range<u64>>) -> Result<Vec<Hash>, N::Error> {
    ranges.into_iter().map(|range| Ok(fold(&peaks(nodes, range)?))).collect()
}

/// The perfect subtrees that make up `range`, which must be a subtree of an RFC 6962 tree.
fn peaks<N: Nodes>(nodes: &mut N, mut range: Range<u64>) -> Result<Vec<Hash>, N::Error> {
    let mut peaks = Vec::new();
    while !range.is_empty() {
        let level = (range.end - range.start).ilog2();
        peaks.push(nodes.node(level, range.start >> level)?);
        range.start += 1 << level;
    }
    Ok(peaks)
}

fn fold(peaks: &[Hash]) -> Hash {
    peaks.iter().rev().copied().reduce(|right, left| Hash::node(&left, &right)).unwrap_or_else(Hash::empty_root)
}
