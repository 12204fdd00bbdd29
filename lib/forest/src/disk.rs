//! All that a service asks of its disk: files, directories and an ordered database. [`crate::local_disk`] is the machine's
//! own, and the simulator has another.
//!
//! Any call may fail, and a call that fails may have had all, some or none of its effect. After a power cut, a file has
//! what it had at its last [sync](File::sync) and any part of what was written since. The same holds for the names in a
//! directory. Stored bytes may change or vanish at any time, so whoever reads them checks them.

use std::{io, ops::Range, path::Path};

use crate::Error;

/// A file system that can also hold databases.
pub trait Disk: Send + Sync {
    /// Opens a file.
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn File>>;
    /// Whether there is a file or a directory at `path`.
    fn exists(&self, path: &Path) -> bool;
    /// The names in a directory, sorted.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    /// Makes a directory that only its owner can enter, with any that are missing above it.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    /// Moves a file or a directory in one step. A file at `to` is replaced.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a directory durable. Syncing a new file does not do that.
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    /// Opens the database in the directory `path`.
    fn database(&self, path: &Path, purpose: Purpose) -> Result<Box<dyn Database>, Error>;
}

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For reading.
    Read,
    /// For writing too.
    Write,
    /// The same, and made empty if it is not there. Only the directory's owner can then read it.
    Create,
}

/// An open file.
pub trait File: Send + Sync {
    /// Its length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `bytes` from `offset` on, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` from `offset` on.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts it, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Makes its bytes and its length durable.
    fn sync(&self) -> io::Result<()>;
    /// Takes a lock that lasts until it is closed, and says whether that was free.
    fn try_lock(&self) -> io::Result<bool>;
}

impl dyn Disk + '_ {
    /// All of a small file, if it is there.
    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open(path, Mode::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(&mut bytes, 0).map(|()| Some(bytes))
    }

    /// Replaces a file durably, and whole or not at all. Returns the new one.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<Box<dyn File>> {
        let draft = path.with_added_extension("new");
        let file = self.open(&draft, Mode::Create)?;
        file.resize(0)?;
        file.write_at(bytes, 0)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_parent(path).map(|()| file)
    }

    /// Makes durable that `path` is there, or is not.
    pub fn sync_parent(&self, path: &Path) -> io::Result<()> {
        self.sync_directory(&path.with_file_name("."))
    }
}

/// What a database is opened for. Its last writes lie in a log, which is read up to its first bad or missing record. So a
/// database may open at an earlier state than it had, and only its watermark can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To make it, if it is not there.
    Create,
    /// To read it without changing a byte.
    Inspect,
    /// The same for one that has no watermark. Damage in its log is then an error, unless it looks like the log's end.
    InspectWithoutWatermark,
    /// To read and write. Whatever its log has beyond a bad record is dropped for good.
    Serve,
    /// The same with a damaged table file, which no background work may then read.
    ServeDamaged,
}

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

/// Sorted maps of bytes to bytes, one for each [`Column`]. A read gives what was written or [`Error::Damaged`], never
/// anything else.
pub trait Database: Send + Sync {
    /// The value at `key`.
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;
    /// A cursor over the keys that start with `prefix`, as they are now.
    fn rows(&self, column: Column, prefix: &[u8]) -> Box<dyn Rows + '_>;
    /// An empty batch.
    fn batch(&self) -> Box<dyn WriteBatch + '_>;
    /// Makes a database at the new `path` with all that this one has. A file of it whose name ends in `.sst` is a table file,
    /// and has the same bytes in every snapshot that has it.
    fn snapshot(&self, path: &Path) -> Result<(), Error>;
    /// Reads all of each table file whose name `is_wanted`.
    fn verify(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<(), Error>;
    /// Empties the log into table files, and rewrites those that have `keys`, so that no file keeps a deleted or replaced value
    /// of them.
    fn compact(&self, column: Column, keys: Range<&[u8]>) -> Result<(), Error>;
}

/// Where a cursor is to go. Its first move must be to a key.
#[derive(Clone, Copy, Debug)]
pub enum Seek<'a> {
    /// To the first row at or after this key.
    AtOrAfter(&'a [u8]),
    /// To the last row at or before it.
    AtOrBefore(&'a [u8]),
    /// One row on.
    Forward,
    /// One row back.
    Back,
}

/// A key and its value, if a cursor is on a row.
pub type Row<'a> = Option<(&'a [u8], &'a [u8])>;

/// A cursor.
pub trait Rows {
    /// Moves it.
    fn seek(&mut self, to: Seek<'_>) -> Result<Row<'_>, Error>;
}

/// Changes that are made together.
pub trait WriteBatch {
    /// Sets a row, or with `None` deletes it.
    fn set(&mut self, column: Column, key: &[u8], value: Option<&[u8]>);
    /// Deletes the rows with these `keys`, at a cost that does not follow their number.
    fn delete_range(&mut self, column: Column, keys: Range<&[u8]>);
    /// Makes all the changes or none, and returns once they are durable.
    fn write(self: Box<Self>) -> Result<(), Error>;
}
