//! RocksDB as a [`Database`].

use std::{fs, io, ops::Range, path::Path};

use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, DBRawIterator, ErrorKind, FlushOptions, PrefixRange,
    ReadOptions, WriteOptions, checkpoint::Checkpoint,
};

use super::options;
use crate::{Column, Database, Error, Purpose, Row, Rows, Seek, WriteBatch};

pub(super) struct Rocks(DB);

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Io(io::Error::other(error)),
        }
    }
}

impl Rocks {
    pub fn open(path: &Path, purpose: Purpose) -> Result<Self, Error> {
        // RocksDB reports this as it does a disk that fails, which may pass.
        let is_named = |current: String| path.join(current.trim_end()).exists();
        let has_manifest =
            fs::read_to_string(path.join("CURRENT")).map_or_else(|why| why.kind() != io::ErrorKind::NotFound, is_named);
        if !has_manifest && purpose != Purpose::Create {
            return Err(Error::Damaged(format!("{} is missing, or has lost its manifest", path.display())));
        }
        let (options, columns) = (options::database(purpose), options::columns(purpose));
        Ok(Self(match purpose {
            Purpose::Inspect | Purpose::InspectWithoutWatermark => {
                DB::open_cf_descriptors_read_only(&options, path, columns, false)?
            }
            _ => DB::open_cf_descriptors(&options, path, columns)?,
        }))
    }

    fn family(&self, column: Column) -> &ColumnFamily {
        self.0.cf_handle(column.name()).expect("every column family is opened with the database")
    }
}

impl Database for Rocks {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.get_cf(self.family(column), key)?)
    }

    fn rows(&self, column: Column, prefix: &[u8]) -> Box<dyn Rows + '_> {
        // With no bounds, RocksDB would step over all the tombstones beyond them.
        let mut options = ReadOptions::default();
        options.set_iterate_range(PrefixRange(prefix));
        Box::new(self.0.raw_iterator_cf_opt(self.family(column), options))
    }

    fn batch(&self) -> Box<dyn WriteBatch + '_> {
        let families = Column::ALL.map(|column| self.family(column));
        Box::new(RocksBatch { db: &self.0, families, rows: rocksdb::WriteBatch::default() })
    }

    fn snapshot(&self, path: &Path) -> Result<(), Error> {
        Ok(Checkpoint::new(&self.0)?.create_checkpoint(path)?)
    }

    /// Passing over every key that a file has reads each of its blocks, and RocksDB checks a block when it reads it.
    fn verify(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        for file in self.0.live_files()?.iter().filter(|file| is_wanted(file.name.trim_start_matches('/'))) {
            let Some(family) = self.0.cf_handle(&file.column_family_name) else { continue };
            let mut rows = self.0.raw_iterator_cf(family);
            rows.seek(file.start_key.as_deref().unwrap_or_default());
            while rows.key().is_some_and(|key| Some(key) <= file.end_key.as_deref()) {
                rows.next();
            }
            rows.status()?;
        }
        Ok(())
    }

    fn compact(&self, column: Column, keys: Range<&[u8]>) -> Result<(), Error> {
        self.0.flush_cfs_opt(&Column::ALL.map(|column| self.family(column)), &FlushOptions::default())?;
        let mut options = CompactOptions::default();
        // A file that is only moved to the last level would keep what a range of deletions in it covers.
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.0.compact_range_cf_opt(self.family(column), Some(keys.start), Some(keys.end), &options);
        Ok(())
    }
}

impl Rows for DBRawIterator<'_> {
    fn seek(&mut self, to: Seek<'_>) -> Result<Row<'_>, Error> {
        match to {
            Seek::AtOrAfter(key) => DBRawIterator::seek(self, key),
            Seek::AtOrBefore(key) => self.seek_for_prev(key),
            Seek::Forward => self.next(),
            Seek::Back => self.prev(),
        }
        self.status()?;
        Ok(self.item())
    }
}

struct RocksBatch<'a> {
    db: &'a DB,
    families: [&'a ColumnFamily; 4],
    rows: rocksdb::WriteBatch,
}

impl WriteBatch for RocksBatch<'_> {
    fn set(&mut self, column: Column, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.rows.put_cf(self.families[column as usize], key, value),
            None => self.rows.delete_cf(self.families[column as usize], key),
        }
    }

    fn delete_range(&mut self, column: Column, keys: Range<&[u8]>) {
        self.rows.delete_range_cf(self.families[column as usize], keys.start, keys.end);
    }

    fn write(self: Box<Self>) -> Result<(), Error> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.db.write_opt(self.rows, &options)?)
    }
}
