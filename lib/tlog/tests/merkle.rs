//! Trees and proofs against RFC 6962's recursive definitions, written here the slow and obvious way.

use counterfoil_tlog::{
    Error, Hash,
    merkle::{self, Frontier, Nodes},
};
use proptest::{prelude::*, test_runner::RngSeed};

fn split(size: usize) -> usize {
    size.next_power_of_two() / 2
}

fn root(leaves: &[Hash]) -> Hash {
    match leaves {
        [] => Hash::of(&[]),
        [leaf] => *leaf,
        _ => {
            let (left, right) = leaves.split_at(split(leaves.len()));
            Hash::of(&[&[1], &root(left).0, &root(right).0])
        }
    }
}

fn path(index: usize, leaves: &[Hash]) -> Vec<Hash> {
    if leaves.len() == 1 {
        return vec![];
    }
    let (left, right) = leaves.split_at(split(leaves.len()));
    match index.checked_sub(left.len()) {
        None => [path(index, left), vec![root(right)]].concat(),
        Some(index) => [path(index, right), vec![root(left)]].concat(),
    }
}

fn subproof(old: usize, leaves: &[Hash], whole: bool) -> Vec<Hash> {
    if old == leaves.len() {
        return if whole { vec![] } else { vec![root(leaves)] };
    }
    let (left, right) = leaves.split_at(split(leaves.len()));
    if old <= left.len() {
        [subproof(old, left, whole), vec![root(right)]].concat()
    } else {
        [subproof(old - left.len(), right, false), vec![root(left)]].concat()
    }
}

struct Naive<'a>(&'a [Hash]);

impl Nodes for Naive<'_> {
    type Error = Error;

    fn node(&mut self, level: u32, index: u64) -> Result<Hash, Error> {
        Ok(root(&self.0[(index << level) as usize..((index + 1) << level) as usize]))
    }
}

fn leaves(count: usize) -> Vec<Hash> {
    (0..count).map(|n| Hash::leaf(&n.to_be_bytes())).collect()
}

/// Every way to drop, add, repeat or change one hash of `path`.
fn damaged(path: &[Hash]) -> Vec<Vec<Hash>> {
    let mut all = vec![[path, &[Hash::leaf(b"extra")]].concat()];
    for at in 0..path.len() {
        all.push([&path[..at], &path[at + 1..]].concat());
        all.push([&path[..=at], &path[at..]].concat());
        all.push([&path[..at], &[Hash::leaf(b"forged")], &path[at + 1..]].concat());
    }
    all
}

#[test]
fn a_frontier_gives_every_root_and_resumes_from_stored_nodes() {
    let (leaves, mut frontier) = (leaves(130), Frontier::default());
    assert_eq!(frontier.root(), root(&[]));
    for size in 1..=leaves.len() {
        frontier.push(leaves[size - 1], |level, hash| assert_eq!(*hash, root(&leaves[size - (1 << level)..size])));
        assert_eq!(frontier.root(), root(&leaves[..size]));
        assert_eq!(Frontier::load(&mut Naive(&leaves), size as u64).unwrap(), frontier);
    }
}

#[test]
fn repeating_the_last_leaf_changes_the_root() {
    let [a, b, c] = [b"A", b"B", b"C"].map(|entry| Hash::leaf(entry));
    assert_ne!(Frontier::from_iter([a, b, c]).root(), Frontier::from_iter([a, b, c, c]).root());
}

#[test]
fn an_inner_node_does_not_pass_as_a_leaf() {
    let leaves = leaves(4);
    let (left, right, whole) = (root(&leaves[..2]), root(&leaves[2..]), root(&leaves));
    assert!(merkle::verify_inclusion(&left, 0, 4, &[right], &whole).is_err());
    // Claiming a smaller tree does not help either: no entry hashes to an inner node.
    let as_entry = Hash::leaf(&Hash::join(&leaves[..2]));
    assert!(merkle::verify_inclusion(&as_entry, 0, 2, &[right], &whole).is_err());
}

#[test]
fn extreme_sizes_are_refused_without_a_panic() {
    let hash = Hash::leaf(b"");
    let edges = [0, 1, 2, 1 << 63, (1 << 63) + 1, u64::MAX - 1, u64::MAX];
    for (a, b) in edges.iter().flat_map(|a| edges.map(|b| (*a, b))) {
        assert!(merkle::verify_inclusion(&hash, a, b, &[hash; 64], &hash).is_err());
        assert!(merkle::verify_consistency((a, &hash), (b, &hash), &[hash; 64]).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6962), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn inclusion_proofs_match_the_reference_and_nothing_near_them_passes(size in 1..200_usize, pick: prop::sample::Index) {
        let (leaves, index) = (leaves(size), pick.index(size));
        let (whole, leaf, at, size) = (root(&leaves), leaves[index], index as u64, size as u64);
        let proof = merkle::prove_inclusion(&mut Naive(&leaves), at, size).unwrap();
        prop_assert_eq!(&proof, &path(index, &leaves));
        prop_assert_eq!(merkle::verify_inclusion(&leaf, at, size, &proof, &whole), Ok(()));
        for bad in damaged(&proof) {
            prop_assert!(merkle::verify_inclusion(&leaf, at, size, &bad, &whole).is_err());
        }
        prop_assert!(merkle::verify_inclusion(&Hash::leaf(b"made up"), at, size, &proof, &whole).is_err());
        prop_assert!(merkle::verify_inclusion(&leaf, at + 1, size, &proof, &whole).is_err());
        prop_assert!(merkle::verify_inclusion(&leaf, at, size * 2, &proof, &whole).is_err());
    }

    #[test]
    fn consistency_proofs_match_the_reference_and_nothing_near_them_passes(size in 1..200_usize, pick: prop::sample::Index) {
        let (leaves, old) = (leaves(size), pick.index(size) + 1);
        let (old_root, new_root, forged) = (root(&leaves[..old]), root(&leaves), Hash::leaf(b"fork"));
        let (before, after) = ((old as u64, &old_root), (size as u64, &new_root));
        let proof = merkle::prove_consistency(&mut Naive(&leaves), before.0, after.0).unwrap();
        prop_assert_eq!(&proof, &subproof(old, &leaves, true));
        prop_assert_eq!(merkle::verify_consistency(before, after, &proof), Ok(()));
        for bad in damaged(&proof) {
            prop_assert!(merkle::verify_consistency(before, after, &bad).is_err());
        }
        prop_assert!(merkle::verify_consistency((before.0, &forged), after, &proof).is_err());
        prop_assert!(merkle::verify_consistency(before, (after.0, &forged), &proof).is_err());
    }
}
