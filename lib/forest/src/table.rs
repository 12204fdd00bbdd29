//! Tables of rows: for the forest itself, and for what its owner wants written in the same atomic batch.

use crate::{Error, Forest, Row, Rows, Seek};

/// Rows that are written in different patterns lie in different column families, so that rows with rising keys are
/// moved down the levels and never rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    /// Small rows under any keys.
    Small = 0,
    /// The goals' trees.
    Trees = 1,
    /// The root log.
    Log = 2,
    /// Large rows under rising keys.
    Bulk = 3,
}

impl Column {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Small, Self::Trees, Self::Log, Self::Bulk];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Small => "default",
            Self::Trees => "trees",
            Self::Log => "log",
            Self::Bulk => "bulk",
        }
    }
}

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

impl Forest {
    /// The row at `key`.
    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.database.get(table.column, &table.key(key))
    }

    /// Gives back the room of the rows of `table` before `end` that have been deleted.
    pub fn compact_before(&self, table: Table, end: &[u8]) -> Result<(), Error> {
        self.database.compact(table.column, &table.key(&[])[..]..&table.key(end)[..])
    }

    /// Rewrites every table of small rows, so that no file has what was deleted from them.
    pub fn compact_small_rows(&self) -> Result<(), Error> {
        self.database.compact(Column::Small, &[0][..]..&[u8::MAX][..])
    }

    /// A cursor over `table` as it is now.
    pub fn cursor(&self, table: Table) -> Cursor<'_> {
        self.cursor_under(table, &[])
    }

    /// The same over the keys that start with `prefix`.
    pub fn cursor_under(&self, table: Table, prefix: &[u8]) -> Cursor<'_> {
        Cursor { table, rows: self.database.rows(table.column, &table.key(prefix)) }
    }
}

/// A position in a table. The first move must be to a key.
pub struct Cursor<'a> {
    table: Table,
    rows: Box<dyn Rows + 'a>,
}

impl Cursor<'_> {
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
