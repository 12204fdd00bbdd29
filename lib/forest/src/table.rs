//! Tables of rows: for the forest itself, and for what its owner wants written in the same atomic batch.

use crate::{Column, Error, Row, Rows, Seek};

/// A sorted map of bytes to bytes, named by one byte. All but the small letters are the owner's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table {
    pub(crate) column: Column,
    pub(crate) letter: u8,
}

impl Table {
    pub(crate) const GOALS_BY_KEY: Self = Self { column: Column::Small, letter: b'k' };
    pub(crate) const GOALS_BY_TREE_ID: Self = Self { column: Column::Small, letter: b'b' };
    pub(crate) const TREE_HEADS: Self = Self { column: Column::Small, letter: b'c' };
    pub(crate) const WRITES: Self = Self { column: Column::Small, letter: b'w' };
    pub(crate) const TREES: Self = Self { column: Column::Trees, letter: b't' };
    pub(crate) const LOG: Self = Self { column: Column::Log, letter: b'l' };

    /// An owner's table of small rows.
    pub const fn small(letter: u8) -> Self {
        assert!(!letter.is_ascii_lowercase());
        Self { column: Column::Small, letter }
    }

    /// An owner's table of large rows under rising keys.
    pub const fn bulk(letter: u8) -> Self {
        Self { column: Column::Bulk, ..Self::small(letter) }
    }

    pub(crate) fn key(self, key: &[u8]) -> Vec<u8> {
        [&[self.letter], key].concat()
    }
}

/// A position in a table. The first move must be to a key.
pub struct Cursor<'a> {
    table: Table,
    rows: Box<dyn Rows + 'a>,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(table: Table, rows: Box<dyn Rows + 'a>) -> Self {
        Self { table, rows }
    }

    /// Moves to the first row at or after `key`.
    pub fn at_or_after(&mut self, key: &[u8]) -> Result<Row<'_>, Error> {
        self.seek(Seek::AtOrAfter(&self.table.key(key)))
    }

    /// Moves to the last row at or before `key`.
    pub fn at_or_before(&mut self, key: &[u8]) -> Result<Row<'_>, Error> {
        self.seek(Seek::AtOrBefore(&self.table.key(key)))
    }

    /// Moves one row on.
    pub fn forward(&mut self) -> Result<Row<'_>, Error> {
        self.seek(Seek::Forward)
    }

    /// Moves one row back.
    pub fn back(&mut self) -> Result<Row<'_>, Error> {
        self.seek(Seek::Back)
    }

    fn seek(&mut self, to: Seek<'_>) -> Result<Row<'_>, Error> {
        Ok(self.rows.seek(to)?.map(|(key, value)| (&key[1..], value)))
    }
}
