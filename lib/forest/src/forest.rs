//! Opening a database against its [watermark](crate::watermark), reading its tables, and writing to it durably.

use std::{
    path::Path,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Buf;

use crate::{
    Batch, Column, Cursor, Database, Disk, Error, Purpose, Table,
    watermark::{self, Watermark},
};

/// An open database. Its methods read; [`crate::Growth`] appends.
pub struct Forest {
    pub(crate) database: Box<dyn Database>,
    /// `None` in a database that is only inspected.
    count: Mutex<Option<WriteCount>>,
    /// Tree heads above this size are not read, and so not signed, because the watermark does not cover them yet.
    pub(crate) signable: AtomicU64,
    pub(crate) failure: OnceLock<Failure>,
}

/// Why a write failed.
#[derive(Clone)]
pub(crate) enum Failure {
    Disk,
    Damage(String),
}

/// Each opening counts its writes in a row of its own, so that the sum also falls short when the table file with the writes
/// of an earlier opening is lost.
struct WriteCount {
    watermark: Watermark,
    row: u64,
    earlier: u64,
    own: u64,
}

impl Forest {
    fn new(database: Box<dyn Database>) -> Self {
        Self { database, count: Mutex::new(None), signable: AtomicU64::new(u64::MAX), failure: OnceLock::new() }
    }

    /// Opens the database at `path` without changing a byte of it, and refuses it if it has less than its watermark.
    pub(crate) fn inspect(disk: &dyn Disk, path: &Path) -> Result<Self, Error> {
        let watermark = Watermark::read(disk, path)?;
        let purpose = if watermark.is_some() { Purpose::Inspect } else { Purpose::InspectWithoutWatermark };
        let forest = Self::new(disk.database(path, purpose)?);
        let (writes, shown) = (forest.count_writes()?.0, path.display());
        match watermark {
            Some(watermark) if writes < watermark => Err(Error::Forgotten(format!(
                "{shown} has {writes} of the {watermark} writes that it had synced. A write-ahead log in it (*.log) is missing or \
                 damaged, or it is an older copy"
            ))),
            // A store of the first release has neither a watermark nor a count.
            None if writes > 0 => Err(Error::Forgotten(format!("{} is missing", watermark::path(path).display()))),
            _ => Ok(forest),
        }
    }

    pub(crate) fn open(disk: &dyn Disk, path: &Path, purpose: Purpose) -> Result<Self, Error> {
        // Opening for writing drops all that lies beyond a bad record, which someone may yet be able to save.
        Self::inspect(disk, path)?;
        let forest = Self::new(disk.database(path, purpose)?);
        let (earlier, row) = forest.count_writes()?;
        let count = WriteCount { watermark: Watermark::create(disk, path, earlier)?, row, earlier, own: 0 };
        Ok(Self { count: Mutex::new(Some(count)), ..forest })
    }

    /// The number of writes that the database has, and the first row of their table that is free.
    pub(crate) fn count_writes(&self) -> Result<(u64, u64), Error> {
        let (mut cursor, mut sum, mut free) = (self.cursor(Table::WRITES), 0, 0);
        let mut row = cursor.at_or_after(&[])?;
        while let Some((mut key, mut count)) = row {
            (sum, free) = (sum + count.try_get_u64()?, key.try_get_u64()? + 1);
            row = cursor.forward()?;
        }
        Ok((sum, free))
    }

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
        Cursor::new(table, self.database.rows(table.column, &table.key(prefix)))
    }

    /// An empty batch, for [`Self::write`].
    pub fn batch(&self) -> Batch<'_> {
        Batch::new(self.database.batch())
    }

    /// Writes all of `batch` or none of it, and returns once it is on disk.
    ///
    /// After an error the batch may be lost, or stored after all. Nobody can tell which until the store has been
    /// opened again, so every later write is refused until [`crate::Store::recover`] has done that.
    pub fn write(&self, batch: Batch<'_>) -> Result<(), Error> {
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        let count = count.as_mut().filter(|_| self.failure.get().is_none()).ok_or(Error::Recovering)?;
        self.write_counted(count, batch).inspect_err(|error| {
            let failure = if let Error::Damaged(why) = error { Failure::Damage(why.clone()) } else { Failure::Disk };
            self.failure.get_or_init(|| failure);
        })
    }

    fn write_counted(&self, count: &mut WriteCount, mut batch: Batch<'_>) -> Result<(), Error> {
        count.own += 1;
        batch.put(Table::WRITES, &count.row.to_be_bytes(), &count.own.to_be_bytes());
        if batch.has_tree_head {
            self.signable.store(self.last_tree_head()?.size, Ordering::SeqCst);
        }
        batch.rows.write()?;
        // The watermark of a write that nobody will sign is not synced, since that would double the time of every commit.
        count.watermark.raise(count.earlier + count.own, batch.has_tree_head || batch.is_signed)?;
        self.signable.store(u64::MAX, Ordering::SeqCst);
        Ok(())
    }
}
