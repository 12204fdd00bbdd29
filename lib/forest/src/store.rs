//! Opening RocksDB, writing to it durably, and coming back from a failed write.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::{
        PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
};

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DB, DBCompressionType, DBRecoveryMode, LruCacheOptions, Options,
};

use crate::{Batch, Error, table::Column};

const MIB: usize = 1 << 20;

/// An open database. Its methods read; [`crate::Growth`] appends.
pub struct Forest {
    pub(crate) db: DB,
    failed: AtomicBool,
}

impl Forest {
    fn open(path: &Path, create: bool) -> Result<Self, Error> {
        let mut options = Options::default();
        options.create_if_missing(create);
        options.create_missing_column_families(create);
        // A torn last write was never acknowledged. Damage anywhere else must stop the start: RocksDB's default would
        // silently drop all that follows it, and the owner would then sign a second history.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        // Bounds the replay after a crash.
        options.set_max_total_wal_size(128 * MIB as u64);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 * MIB);
        // RocksDB's own 64 shards would each be little larger than one file's index, which would then be read again and again.
        let mut cache = LruCacheOptions::default();
        cache.set_capacity(64 * MIB);
        cache.set_num_shard_bits(2);
        let cache = Cache::new_lru_cache_opts(&cache);
        let columns = Column::ALL.map(|column| ColumnFamilyDescriptor::new(column.name(), tuned(column, &cache)));
        Ok(Self { db: DB::open_cf_descriptors(&options, path, columns)?, failed: AtomicBool::new(false) })
    }

    /// Writes all of `batch` or none of it, and returns once it is on disk.
    ///
    /// After an error the batch may be lost, or stored after all. Nobody can tell which until the store has been
    /// opened again, so every later write is refused until [`Store::recover`] has done that.
    pub fn write(&self, batch: Batch<'_>) -> Result<(), Error> {
        if self.failed.load(Ordering::Acquire) {
            return Err(Error::Recovering);
        }
        let mut options = rocksdb::WriteOptions::default();
        options.set_sync(true);
        Ok(self.db.write_opt(batch.rows, &options).inspect_err(|_| self.failed.store(true, Ordering::Release))?)
    }
}

fn tuned(column: Column, cache: &Cache) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    // Indexes and filters compete for the cache, so memory does not grow with the data.
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    let mut options = Options::default();
    match column {
        Column::Small => {
            // Every new goal is first looked up in vain.
            table.set_bloom_filter(10.0, false);
            options.set_write_buffer_size(8 * MIB);
        }
        Column::Trees | Column::Log => options.set_write_buffer_size(32 * MIB),
        Column::Bulk => options.set_write_buffer_size(64 * MIB),
    }
    options.set_compression_type(DBCompressionType::None);
    options.set_block_based_table_factory(&table);
    options
}

/// A [`Forest`] that can be opened again in place.
pub struct Store {
    path: PathBuf,
    forest: RwLock<Option<Forest>>,
}

impl Store {
    /// Makes an empty store at `path`, or opens the one that is there.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: path.to_owned(), forest: RwLock::new(Some(Forest::open(path, true)?)) })
    }

    /// Opens the store at `path`. A missing one is an error: starting afresh under the same key would fork the log.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: path.to_owned(), forest: RwLock::new(Some(Forest::open(path, false)?)) })
    }

    /// Runs `work` on the open database. It blocks, and must not call back into this store.
    pub fn with<T, E: From<Error>>(&self, work: impl FnOnce(&Forest) -> Result<T, E>) -> Result<T, E> {
        work(self.forest.read().unwrap_or_else(PoisonError::into_inner).as_ref().ok_or(Error::Recovering)?)
    }

    /// Makes a store at the new `path` with all that this one has now. Files are linked and not copied, so it is quick.
    pub fn snapshot(&self, path: &Path) -> Result<(), Error> {
        self.with(|forest| Ok(rocksdb::checkpoint::Checkpoint::new(&forest.db)?.create_checkpoint(path)?))
    }

    /// Whether a write has failed, and [`Self::recover`] has not succeeded since.
    pub fn has_failed(&self) -> bool {
        self.with(|forest| Ok::<_, Error>(forest.failed.load(Ordering::Acquire))).unwrap_or(true)
    }

    /// Opens the database again if a write has failed. The caller must then forget all that it holds in memory.
    pub fn recover(&self) -> Result<(), Error> {
        if !self.has_failed() {
            return Ok(());
        }
        // Opening needs room to write. While there is none, the old handle is kept, and goes on serving reads.
        let probe = self.path.join("probe");
        let room = fs::File::create(&probe).and_then(|mut file| file.write_all(&[0; MIB]).and(file.sync_all()));
        room.and(fs::remove_file(&probe))?;
        let mut forest = self.forest.write().unwrap_or_else(PoisonError::into_inner);
        *forest = None;
        *forest = Some(Forest::open(&self.path, false)?);
        Ok(())
    }
}
