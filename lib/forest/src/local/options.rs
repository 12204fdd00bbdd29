//! How RocksDB is set up.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode, LruCacheOptions, Options,
};

use crate::{Column, Purpose};

const MIB: usize = 1 << 20;

pub(super) fn database(purpose: Purpose) -> Options {
    let mut options = Options::default();
    options.create_if_missing(purpose == Purpose::Create);
    options.create_missing_column_families(purpose == Purpose::Create);
    // The log is replayed up to its first bad record, such as the zeros that a power cut leaves. The watermark then tells
    // whether anything that was synced lay beyond.
    options.set_wal_recovery_mode(match purpose {
        Purpose::Create | Purpose::InspectWithoutWatermark => DBRecoveryMode::TolerateCorruptedTailRecords,
        _ => DBRecoveryMode::PointInTime,
    });
    // With these two, whatever is lost from the logs is an error or leaves an earlier state, and never a mixture of states.
    options.set_atomic_flush(true);
    options.set_track_and_verify_wals_in_manifest(true);
    // Bounds the replay after a crash.
    options.set_max_total_wal_size(128 * MIB as u64);
    // A table file that went to the disk all at once would hold up every commit and read behind it.
    options.set_bytes_per_sync(MIB as u64);
    options.set_max_open_files(512);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 * MIB);
    options
}

pub(super) fn columns(purpose: Purpose) -> [ColumnFamilyDescriptor; 4] {
    // RocksDB's own 64 shards would each be little larger than one file's index, which would then be read again and again.
    let mut cache = LruCacheOptions::default();
    cache.set_capacity(64 * MIB);
    cache.set_num_shard_bits(2);
    let cache = Cache::new_lru_cache_opts(&cache);
    Column::ALL.map(|column| ColumnFamilyDescriptor::new(column.name(), tuned(column, &cache, purpose)))
}

fn tuned(column: Column, cache: &Cache, purpose: Purpose) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    // Indexes and filters compete for the cache, so memory does not grow with the data. Outside the cache they are read, and
    // so checked, as soon as their file is opened.
    table.set_cache_index_and_filter_blocks(purpose != Purpose::Inspect);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    let mut options = Options::default();
    match column {
        Column::Small => {
            // Every new goal is first looked up in vain.
            table.set_bloom_filter(10.0, false);
            options.set_memtable_whole_key_filtering(true);
            options.set_memtable_prefix_bloom_ratio(0.02);
            options.set_write_buffer_size(8 * MIB);
        }
        Column::Trees | Column::Log => options.set_write_buffer_size(32 * MIB),
        Column::Bulk => options.set_write_buffer_size(64 * MIB),
    }
    // A compaction that meets damage stops all writes.
    options.set_disable_auto_compactions(purpose == Purpose::ServeDamaged);
    options.set_compression_type(DBCompressionType::None);
    options.set_block_based_table_factory(&table);
    options
}
