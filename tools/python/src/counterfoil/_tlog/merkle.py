"""Checking the proofs of RFC 6962 trees, by the algorithms of RFC 9162."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Tree(NamedTuple):
    size: int
    root: bytes


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00", leaf)


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01", left, right)


def extend(size: int, frontier: Sequence[bytes], leaves: Sequence[bytes]) -> Tree:
    """The tree that one or more `leaves` make after one of `size`, whose perfect subtrees have these roots."""
    if len(frontier) != size.bit_count():
        raise ValueError(f"a tree of size {size} has {size.bit_count()} perfect subtrees, and not {len(frontier)}")
    peaks = list(frontier)
    for peak in leaves:
        size += 1
        for _ in range((size & -size).bit_length() - 1):
            peak = _node(peaks.pop(), peak)
        peaks.append(peak)
    root = peaks.pop()
    while peaks:
        root = _node(peaks.pop(), root)
    return Tree(size, root)


def verify_inclusion(leaf: bytes, index: int, tree: Tree, path: Sequence[bytes]) -> None:
    if index >= tree.size:
        raise ValueError(f"a tree of size {tree.size} has no leaf {index}")
    for sibling, is_left in _climb(index, tree.size - 1, path):
        leaf = _node(sibling, leaf) if is_left else _node(leaf, sibling)
    if leaf != tree.root:
        raise ValueError(f"the path from leaf {index} of {tree.size} leads to another root")


def verify_consistency(old: Tree, new: Tree, path: Sequence[bytes]) -> None:
    """Checks that `new` begins with `old`, which is not empty."""
    if old == new and not path:
        return
    if 0 < old.size < new.size and path:
        # The climb starts at the last perfect subtree of `old`, which the proof leaves out if it is all of `old`.
        level = (old.size & -old.size).bit_length() - 1
        before, *siblings = [old.root, *path] if old.size.bit_count() == 1 else path
        after = before
        for sibling, is_left in _climb((old.size - 1) >> level, (new.size - 1) >> level, siblings):
            before = _node(sibling, before) if is_left else before
            after = _node(sibling, after) if is_left else _node(after, sibling)
        if (before, after) == (old.root, new.root):
            return
    raise ValueError(f"the tree of {new.size} does not begin with the tree of {old.size}")


def _climb(node: int, last: int, path: Sequence[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Each sibling on the way up from `node`, on a level that ends with `last`, and whether it lies to the left."""
    sides = []
    while last:
        if node % 2 or node < last:
            sides.append(node % 2 == 1)
        node, last = node // 2, last // 2
    if len(path) != len(sides):
        raise ValueError(f"the path has {len(path)} steps where these sizes need {len(sides)}")
    return zip(path, sides, strict=True)
