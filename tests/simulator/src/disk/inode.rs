//! A file's bytes, and how to take back what has not been synced.

use std::{ops::Range, sync::Mutex};

use crate::{dice::Dice, lock};

#[derive(Default)]
pub struct Inode(Mutex<State>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    unsynced: Vec<Undo>,
    /// The offsets of the bytes with a flipped bit.
    flipped: Vec<usize>,
}

/// The file's length before a change, and the bytes from `offset` on that the change replaced.
struct Undo {
    length: usize,
    offset: usize,
    replaced: Vec<u8>,
}

impl State {
    fn undo(&mut self, Undo { length, offset, replaced }: Undo) {
        self.bytes.resize(length, 0);
        self.bytes[offset..][..replaced.len()].copy_from_slice(&replaced);
    }

    fn unflip(&mut self, range: Range<usize>) {
        self.flipped.extract_if(.., |offset| range.contains(offset)).for_each(|offset| self.bytes[offset] ^= 1);
    }

    fn note(&mut self, start: usize, end: usize) {
        self.unflip(start..end);
        let length = self.bytes.len();
        let (offset, end) = (start.min(length), end.min(length));
        self.unsynced.push(Undo { length, offset, replaced: self.bytes[offset..end].to_vec() });
    }
}

impl From<&[u8]> for Inode {
    fn from(bytes: &[u8]) -> Self {
        Self(Mutex::new(State { bytes: bytes.into(), ..State::default() }))
    }
}

impl Inode {
    pub fn with<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&lock(&self.0).bytes)
    }

    /// Flips the lowest bit of the byte at `offset`, on the disk itself.
    pub fn flip(&self, offset: usize) {
        let mut state = lock(&self.0);
        state.unsynced.clear();
        state.bytes[offset] ^= 1;
        state.flipped.push(offset);
    }

    /// Puts right each flipped bit that has not been overwritten.
    pub fn unflip(&self) {
        lock(&self.0).unflip(0..usize::MAX);
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        let (mut state, end) = (lock(&self.0), offset + bytes.len());
        state.note(offset, end);
        let length = state.bytes.len().max(end);
        state.bytes.resize(length, 0);
        state.bytes[offset..end].copy_from_slice(bytes);
    }

    pub(super) fn resize(&self, length: usize) {
        let mut state = lock(&self.0);
        state.note(length, usize::MAX);
        state.bytes.resize(length, 0);
    }

    pub(super) fn sync(&self) {
        lock(&self.0).unsynced.clear();
    }

    pub(super) fn drop_unsynced(&self) {
        let mut state = lock(&self.0);
        while let Some(change) = state.unsynced.pop() {
            state.undo(change);
        }
    }

    /// Keeps some of the unsynced changes. The first that is lost may be torn: its start is stored, and where it made the file
    /// longer the rest is zeros.
    pub(super) fn cut_power(&self, dice: &Dice) {
        let mut state = lock(&self.0);
        let kept = dice.below(state.unsynced.len() as u64 + 1) as usize;
        let mut lost = std::mem::take(&mut state.unsynced).split_off(kept).into_iter();
        let Some(first) = lost.next() else { return };
        lost.rev().for_each(|change| state.undo(change));
        let (written, offset) = (state.bytes.clone(), first.offset);
        state.undo(first);
        if written.len() >= state.bytes.len() && dice.one_in(2) {
            let stored = offset + dice.below((written.len() - offset) as u64 + 1) as usize;
            state.bytes.resize(written.len(), 0);
            state.bytes[offset..stored].copy_from_slice(&written[offset..stored]);
        }
    }
}
