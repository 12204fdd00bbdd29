// Checking the proofs of RFC 6962 trees. Sizes pass 32 bits, so there are no bitwise operators here.

import { same, sha256 } from "./bytes.js";

export interface Tree {
  readonly size: number;
  readonly root: Buffer;
}

export function leafHash(leaf: Uint8Array): Buffer {
  return sha256("\x00", leaf);
}

function node(left: Buffer, right: Buffer): Buffer {
  return sha256("\x01", left, right);
}

/** How many perfect subtrees a tree of this size has. */
export function subtrees(size: number): number {
  return size.toString(2).replaceAll("0", "").length;
}

/** The height of the last of them. */
function lastHeight(size: number): number {
  const bits = size.toString(2);
  return bits.length - 1 - bits.lastIndexOf("1");
}

function join(peaks: Buffer[]): Buffer {
  return peaks.reduceRight((right, left) => node(left, right));
}

/** The tree that one or more `leaves` make after a tree of `size`, whose perfect subtrees have these roots. */
export function extend(size: number, frontier: readonly Buffer[], leaves: readonly Buffer[]): Tree {
  if (frontier.length !== subtrees(size)) {
    throw new Error(`a tree of size ${size} has ${subtrees(size)} perfect subtrees, and not ${frontier.length}`);
  }
  const peaks = [...frontier];
  for (const [offset, leaf] of leaves.entries()) {
    const merged = peaks.splice(peaks.length - lastHeight(size + offset + 1));
    peaks.push(join([...merged, leaf]));
  }
  return { size: size + leaves.length, root: join(peaks) };
}

export function verifyInclusion(leaf: Buffer, index: number, tree: Tree, path: readonly Buffer[]): void {
  if (index >= tree.size) throw new Error(`a tree of size ${tree.size} has no leaf ${index}`);
  let hash = leaf;
  for (const { sibling, isLeft } of climb(index, tree.size - 1, path)) {
    hash = isLeft ? node(sibling, hash) : node(hash, sibling);
  }
  if (!same(hash, tree.root)) throw new Error(`the path from leaf ${index} of ${tree.size} leads to another root`);
}

/** Checks that `later` begins with `earlier`, which is not empty. */
export function verifyConsistency(earlier: Tree, later: Tree, path: readonly Buffer[]): void {
  if (earlier.size === later.size && same(earlier.root, later.root) && path.length === 0) return;
  // The climb starts at the last perfect subtree of `earlier`, which the proof leaves out if it is that whole tree.
  const [start, ...siblings] = subtrees(earlier.size) === 1 ? [earlier.root, ...path] : path;
  if (start && earlier.size > 0 && earlier.size < later.size) {
    const above = (size: number): number => Math.floor((size - 1) / 2 ** lastHeight(earlier.size));
    let [before, after] = [start, start];
    for (const { sibling, isLeft } of climb(above(earlier.size), above(later.size), siblings)) {
      if (isLeft) before = node(sibling, before);
      after = isLeft ? node(sibling, after) : node(after, sibling);
    }
    if (same(before, earlier.root) && same(after, later.root)) return;
  }
  throw new Error(`the tree of ${later.size} does not begin with the tree of ${earlier.size}`);
}

/** Each sibling on the way up from the node `start`, on a level that ends with the node `end`. */
function climb(start: number, end: number, path: readonly Buffer[]): { sibling: Buffer; isLeft: boolean }[] {
  const sides: boolean[] = [];
  for (let at = start, last = end; last > 0; at = Math.floor(at / 2), last = Math.floor(last / 2)) {
    if (at % 2 === 1 || at < last) sides.push(at % 2 === 1);
  }
  if (path.length !== sides.length) {
    throw new Error(`the path has ${path.length} steps where these sizes need ${sides.length}`);
  }
  return path.map((sibling, step) => ({ sibling, isLeft: sides[step] === true }));
}
