//! A database on the simulated disk that fails as RocksDB does. Its last writes lie in a log, which it reads up to the first
//! bad record and takes for empty if it is missing. Older ones lie in table files, where a changed value is found only when it
//! is read.
//!
//! `MANIFEST`, a table file and each record of `wal.log` are *frames*: the length of an index (u32), the index, its checksum
//! (u64) and the values. For each row, the index has the column (u8), the key's length (u16), the key, the value's length
//! (u32, all ones for a row that is deleted) and the value's checksum. The manifest's keys are the names of the table files.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    ops::{Bound, Range},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use bytes::{Buf, BufMut};
use counterfoil_forest::{Column, Database, Disk, Error, Mode, Purpose, Row, Rows, Seek, WriteBatch};

use super::{Inode, Mounted};
use crate::lock;

const MANIFEST: &str = "MANIFEST";
const LOG: &str = "wal.log";
const DELETED: u32 = u32::MAX;

type Key = (u8, Vec<u8>);
type Changes = BTreeMap<Key, Option<Vec<u8>>>;
type Index = Vec<(Key, Option<Place>)>;

/// Where a value lies.
#[derive(Clone)]
enum Value {
    Memory(Vec<u8>),
    Table(Arc<Inode>, Place),
}

#[derive(Clone)]
struct Place {
    range: Range<usize>,
    checksum: u64,
}

fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn mismatch(name: &str) -> Error {
    Error::Damaged(format!("checksum mismatch in {name}"))
}

impl Place {
    fn read(&self, file: &[u8]) -> Option<Vec<u8>> {
        file.get(self.range.clone()).filter(|value| checksum(value) == self.checksum).map(<[u8]>::to_vec)
    }
}

impl Value {
    fn read(&self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Memory(value) => Ok(value.clone()),
            Self::Table(inode, place) => inode.with(|file| place.read(file)).ok_or_else(|| mismatch("a table file")),
        }
    }
}

fn encode(changes: &Changes) -> Vec<u8> {
    let (mut index, mut values) = (Vec::new(), Vec::new());
    for ((column, key), value) in changes {
        index.put_u8(*column);
        index.put_u16(key.len() as u16);
        index.put_slice(key);
        index.put_u32(value.as_ref().map_or(DELETED, |value| value.len() as u32));
        index.put_u64(checksum(value.as_deref().unwrap_or_default()));
        values.put_slice(value.as_deref().unwrap_or_default());
    }
    [&(index.len() as u32).to_be_bytes()[..], &index, &checksum(&index).to_be_bytes(), &values].concat()
}

/// The index of the frame at `start`, and where the frame ends.
fn decode(file: &[u8], start: usize) -> Option<(Index, usize)> {
    let mut rest = file.get(start..)?;
    let length = rest.try_get_u32().ok()? as usize;
    let mut index = rest.split_off(..length)?;
    (rest.try_get_u64().ok()? == checksum(index)).then_some(())?;
    let (mut rows, mut end) = (Vec::new(), file.len() - rest.len());
    while !index.is_empty() {
        let (column, length) = (index.get_u8(), index.get_u16());
        let key = (column, index.split_off(..length.into())?.to_vec());
        let (length, checksum) = (index.get_u32(), index.get_u64());
        let place = (length != DELETED).then(|| Place { range: end..end + length as usize, checksum });
        end = place.as_ref().map_or(end, |place| place.range.end);
        rows.push((key, place));
    }
    Some((rows, end))
}

pub fn is_whole_table(file: &[u8]) -> bool {
    decode(file, 0).is_some_and(|(rows, _)| rows.iter().flat_map(|it| &it.1).all(|it| it.read(file).is_some()))
}

/// The changes of the log's records, up to the first that is bad.
fn replay(log: &[u8]) -> Changes {
    let (mut changes, mut start) = (Changes::new(), 0);
    while let Some((rows, end)) = decode(log, start) {
        let read = |(key, place): (Key, Option<Place>)| match place {
            Some(place) => Some((key, Some(place.read(log)?))),
            None => Some((key, None)),
        };
        let Some(record) = rows.into_iter().map(read).collect::<Option<Vec<_>>>() else { break };
        changes.extend(record);
        start = end;
    }
    changes
}

pub struct Tables {
    disk: Mounted,
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A cursor keeps the rows as they were.
    rows: Arc<BTreeMap<Key, Value>>,
    tables: Vec<(String, Arc<Inode>)>,
    /// What only the log has.
    logged: Changes,
}

impl State {
    fn set(&mut self, key: Key, value: Option<Value>) {
        let rows = Arc::make_mut(&mut self.rows);
        match value {
            Some(value) => rows.insert(key, value),
            None => rows.remove(&key),
        };
    }

    fn add_table(&mut self, name: String, inode: Arc<Inode>) -> Result<(), Error> {
        for (key, place) in inode.with(|file| decode(file, 0)).ok_or_else(|| mismatch(&name))?.0 {
            self.set(key, place.map(|place| Value::Table(inode.clone(), place)));
        }
        self.tables.push((name, inode));
        Ok(())
    }

    fn apply(&mut self, changes: Changes) {
        changes.iter().for_each(|(key, value)| self.set(key.clone(), value.clone().map(Value::Memory)));
        self.logged.extend(changes);
    }

    fn manifest(&self) -> Vec<u8> {
        encode(&self.tables.iter().map(|(name, _)| ((0, name.clone().into_bytes()), None)).collect())
    }
}

impl Tables {
    pub(super) fn open(mounted: Mounted, path: &Path, purpose: Purpose) -> Result<Self, Error> {
        let (disk, mut state): (&dyn Disk, _) = (&mounted, State::default());
        if purpose == Purpose::Create && !disk.exists(&path.join(MANIFEST)) {
            disk.create_directory(path)?;
            disk.replace(&path.join(MANIFEST), &state.manifest())?;
        }
        let manifest = disk.read(&path.join(MANIFEST))?.and_then(|file| decode(&file, 0));
        for ((_, name), _) in manifest.ok_or_else(|| mismatch(MANIFEST))?.0 {
            let name = String::from_utf8_lossy(&name).into_owned();
            mounted.check_alive()?;
            let inode = mounted.inode(&path.join(&name)).map_err(|_| Error::Damaged(format!("{name} is missing")))?;
            state.add_table(name, inode)?;
        }
        state.apply(replay(&disk.read(&path.join(LOG))?.unwrap_or_default()));
        let tables = Self { disk: mounted, path: path.to_owned(), state: Mutex::new(state) };
        if !matches!(purpose, Purpose::Inspect | Purpose::InspectWithoutWatermark) {
            tables.flush(&mut lock(&tables.state))?;
        }
        Ok(tables)
    }

    /// Makes the next table file, which no manifest names yet.
    fn write_table(&self, state: &State, rows: &Changes) -> Result<(String, Arc<Inode>), Error> {
        let last = state.tables.last().and_then(|(name, _)| name.strip_suffix(".sst")?.parse::<u64>().ok());
        let (name, disk): (_, &dyn Disk) = (format!("{:06}.sst", last.map_or(0, |last| last + 1)), &self.disk);
        disk.replace(&self.path.join(&name), &encode(rows))?;
        Ok((name.clone(), self.disk.inode(&self.path.join(name))?))
    }

    /// Moves what the log has to a new table file, and starts a new log.
    fn flush(&self, state: &mut State) -> Result<(), Error> {
        let disk: &dyn Disk = &self.disk;
        if !state.logged.is_empty() {
            let (name, inode) = self.write_table(state, &state.logged)?;
            state.add_table(name, inode)?;
            disk.replace(&self.path.join(MANIFEST), &state.manifest())?;
        }
        disk.replace(&self.path.join(LOG), &[])?;
        state.logged.clear();
        Ok(())
    }
}

impl Database for Tables {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.disk.check_alive()?;
        lock(&self.state).rows.get(&(column as u8, key.to_vec())).map(Value::read).transpose()
    }

    fn rows(&self, column: Column, prefix: &[u8]) -> Box<dyn Rows + '_> {
        let rows = lock(&self.state).rows.clone();
        Box::new(Cursor { rows, prefix: prefix.into(), at: (column as u8, Vec::new()), value: Vec::new() })
    }

    fn batch(&self) -> Box<dyn WriteBatch + '_> {
        Box::new(Batch { tables: self, changes: Changes::new() })
    }

    fn snapshot(&self, path: &Path) -> Result<(), Error> {
        let (mut state, disk): (_, &dyn Disk) = (lock(&self.state), &self.disk);
        self.flush(&mut state)?;
        disk.create_directory(path)?;
        state.tables.iter().try_for_each(|(name, inode)| self.disk.link(inode.clone(), &path.join(name)))?;
        Ok(disk.replace(&path.join(MANIFEST), &state.manifest()).map(drop)?)
    }

    fn verify(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let state = lock(&self.state);
        let damaged = state.tables.iter().find(|(name, inode)| is_wanted(name) && !inode.with(is_whole_table));
        damaged.map_or(Ok(()), |(name, _)| Err(mismatch(name)))
    }

    /// It merges all table files into one.
    fn compact(&self, _: Column, _: Range<&[u8]>) -> Result<(), Error> {
        let (mut state, disk): (_, &dyn Disk) = (lock(&self.state), &self.disk);
        self.flush(&mut state)?;
        let rows = state.rows.iter().map(|(key, value)| Ok((key.clone(), Some(value.read()?))));
        let (name, inode) = self.write_table(&state, &rows.collect::<Result<_, Error>>()?)?;
        // Whichever manifest a failure leaves, its files have the same rows.
        state.tables.clear();
        state.add_table(name.clone(), inode)?;
        disk.replace(&self.path.join(MANIFEST), &state.manifest())?;
        let merged = disk.list(&self.path)?.into_iter().filter(|other| other.contains(".sst") && *other != name);
        merged.into_iter().try_for_each(|other| disk.remove(&self.path.join(other)))?;
        Ok(disk.sync_directory(&self.path)?)
    }
}

struct Cursor {
    rows: Arc<BTreeMap<Key, Value>>,
    prefix: Vec<u8>,
    at: Key,
    value: Vec<u8>,
}

impl Rows for Cursor {
    fn seek(&mut self, to: Seek<'_>) -> Result<Row<'_>, Error> {
        let column = self.at.0;
        let found = match to {
            Seek::AtOrAfter(key) => self.rows.range((column, key.to_vec())..).next(),
            Seek::AtOrBefore(key) => self.rows.range(..=(column, key.to_vec())).next_back(),
            Seek::Forward => self.rows.range((Bound::Excluded(&self.at), Bound::Unbounded)).next(),
            Seek::Back => self.rows.range(..&self.at).next_back(),
        };
        let Some((key, value)) = found.filter(|(key, _)| key.0 == column && key.1.starts_with(&self.prefix)) else {
            return Ok(None);
        };
        (self.at, self.value) = (key.clone(), value.read()?);
        Ok(Some((&self.at.1, &self.value)))
    }
}

struct Batch<'a> {
    tables: &'a Tables,
    changes: Changes,
}

impl WriteBatch for Batch<'_> {
    fn set(&mut self, column: Column, key: &[u8], value: Option<&[u8]>) {
        self.changes.insert((column as u8, key.to_vec()), value.map(<[u8]>::to_vec));
    }

    fn delete_range(&mut self, column: Column, keys: Range<&[u8]>) {
        let (state, key) = (lock(&self.tables.state), |key: &[u8]| (column as u8, key.to_vec()));
        self.changes.extend(state.rows.range(key(keys.start)..key(keys.end)).map(|(key, _)| (key.clone(), None)));
    }

    fn write(self: Box<Self>) -> Result<(), Error> {
        let mut state = lock(&self.tables.state);
        let log = self.tables.disk.open(&self.tables.path.join(LOG), Mode::Write)?;
        log.write_at(&encode(&self.changes), log.size()?)?;
        log.sync()?;
        state.apply(self.changes);
        Ok(())
    }
}
