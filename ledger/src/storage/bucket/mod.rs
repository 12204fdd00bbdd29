//! Keeping the ledger in an object store, which then carries durability and decides who writes.
//!
//! | Object | Holds | Changes |
//! |---|---|---|
//! | `commits/NUMBER` | The rows of one commit, the hash of the commit before, and a *blob* with its content | When content is erased. Emptied once it is packed and in a snapshot |
//! | `content/NUMBER-ADDRESS` | A blob from before the move onto the bucket, or of a commit of version 1 | The same |
//! | `packs/NUMBER` | A pack | When content is erased or a goal is retired |
//! | `snapshots/NUMBER`, `parts/NUMBER-HASH` | RocksDB's files at that commit or later | Old ones are deleted |
//! | `leader` | A heartbeat | Every second |
//! | `tokens` | The API tokens' hashes, and their revocations | When one is made or revoked |
//!
//! All safety rests on one rule: whoever creates commit N has seen all before it, and the store lets only one do so. The heartbeat
//! and the clocks decide only when a standby tries.
//!
//! `backend.rs` states what a store must do, and `cloud.rs` does that with a real one, helped by `soft_delete.rs`.
//! `objects.rs` settles writes that fail, `probe.rs` checks the store, and `signed.rs` signs what goes there.
//! `commits.rs` writes and reads the chain, `blobs.rs` has the content, `packs.rs` the packs, and `erasure.rs` rewrites both.
//! `snapshots.rs` has the snapshots, `stubs.rs` empties what those and the packs have made needless, and
//! `tokens.rs` has the tokens.

pub mod backend;
mod blobs;
mod cloud;
mod commits;
mod erasure;
mod heartbeat;
mod objects;
mod packs;
mod probe;
mod signed;
mod snapshots;
mod soft_delete;
mod stubs;
mod tokens;

use std::{
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub(crate) use backend::BATCH;
use backend::Backend;
pub(crate) use blobs::{Blob, blob_at};
use clap::value_parser;
use cloud::Cloud;
pub(crate) use commits::{Link, last_term};
use counterfoil_proto::time::duration_between;
use counterfoil_service::Machine;
pub(crate) use heartbeat::{BEAT, Heartbeat};
use objects::Objects;
pub(crate) use objects::only;
use signed::Signer;
use snapshots::Uploaded;
use url::Url;

use super::lock;
use crate::tuning::mebibytes;

const DISK_CACHE_MIB: u32 = 16_384;

/// What `serve` is told about the bucket.
#[derive(Clone, Debug, clap::Args)]
pub struct BucketOptions {
    /// Commit to an object store: s3://BUCKET/PREFIX, gs://… or az://…, with that cloud's usual variables. Of the ledgers on one
    /// bucket, one leads and the others stand by
    #[arg(long, value_name = "URL")]
    bucket: Option<Url>,
    /// How long the leader must be silent before a standby takes over
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration_between("2s", "1h"))]
    takeover_after: Duration,
    /// How many commits pass between two snapshots in the bucket. A new machine replays those since the last
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u64).range(10..=1_000_000))]
    snapshot_commits: u64,
    /// With a bucket, how much of the disk records and content may take. The index of goals and hashes comes on top [default: 16384]
    #[arg(long, value_name = "MIB", value_parser = mebibytes::<u32>)]
    disk_cache: Option<u32>,
    /// Move onto a bucket even if its versioning or soft delete keeps erased content
    #[arg(long)]
    allow_old_versions: bool,
}

impl BucketOptions {
    /// The bucket that they name, if they name one. Nothing is asked of it yet.
    pub(crate) fn connect(&self) -> Result<Option<BucketSetup>> {
        let Self { bucket, takeover_after, snapshot_commits, disk_cache, allow_old_versions } = self.clone();
        let Some(url) = bucket else {
            ensure!(
                disk_cache.is_none(),
                "--disk-cache needs --bucket. Without a bucket the disk holds the only copy of the events, so it cannot be limited"
            );
            return Ok(None);
        };
        Ok(Some(BucketSetup {
            takeover_after,
            snapshot_commits,
            cache_bytes: u64::from(disk_cache.unwrap_or(DISK_CACHE_MIB)) << 20,
            allows_old_versions: allow_old_versions,
            ..BucketSetup::for_copying(&url)?
        }))
    }
}

impl BucketSetup {
    /// The bucket at `url`, for a process that only reads it, and keeps all that it fetches.
    pub(crate) fn for_copying(url: &Url) -> Result<Self> {
        let cloud = Cloud::open(url).context("--bucket")?;
        let (takeover_after, snapshot_commits, cache_bytes) = (Duration::MAX, u64::MAX, u64::MAX);
        Ok(Self {
            url: cloud.url.clone(),
            backend: Arc::new(cloud),
            takeover_after,
            snapshot_commits,
            cache_bytes,
            allows_old_versions: true,
        })
    }
}

/// An object store, and how a ledger is to use it.
pub struct BucketSetup {
    /// How messages name it.
    pub url: String,
    /// The way to it.
    pub backend: Arc<dyn Backend>,
    /// How long the leader must be silent before a standby takes over.
    pub takeover_after: Duration,
    /// How many commits pass between two snapshots.
    pub snapshot_commits: u64,
    /// How much of the disk records and content may take.
    pub cache_bytes: u64,
    /// Whether a ledger may move onto it even if it keeps copies of what is replaced or deleted.
    pub allows_old_versions: bool,
}

pub(crate) struct Bucket {
    machine: Machine,
    objects: Objects,
    signer: Signer,
    /// Tells this process's commits from any other's.
    pub id: u128,
    pub takeover_after: Duration,
    pub snapshot_commits: u64,
    pub cache_bytes: u64,
    allows_old_versions: bool,
    /// Why the store may keep what is replaced or deleted, as of the last probe.
    copies: Mutex<Option<String>>,
    /// When this process last knew that the last commit was its own, by the monotonic clock.
    confirmed: Mutex<Duration>,
    /// Whether the writer is to commit even if it has nothing, in place of a heartbeat.
    is_commit_due: AtomicBool,
    /// Whether the store refused the last heartbeat.
    is_heartbeat_refused: AtomicBool,
    /// The object of a probe that did not get to delete it.
    leftover_probe: Mutex<Option<String>>,
    /// Held while erasures are taken to the bucket.
    scrubbing: Mutex<()>,
    /// The last snapshot that this process made, whose files need not be stored again. It is held while one is made.
    uploaded: Mutex<Uploaded>,
}

impl Bucket {
    pub fn new(machine: &Machine, setup: BucketSetup, keys: counterfoil_service::Signer) -> Self {
        Self {
            machine: machine.clone(),
            objects: Objects::new(setup.url, setup.backend),
            signer: Signer::new(keys),
            id: u128::from_be_bytes(machine.random()),
            takeover_after: setup.takeover_after,
            snapshot_commits: setup.snapshot_commits,
            cache_bytes: setup.cache_bytes,
            allows_old_versions: setup.allows_old_versions,
            copies: Mutex::default(),
            confirmed: Mutex::new(machine.clock.monotonic()),
            is_commit_due: AtomicBool::new(false),
            is_heartbeat_refused: AtomicBool::new(false),
            leftover_probe: Mutex::default(),
            scrubbing: Mutex::default(),
            uploaded: Mutex::default(),
        }
    }

    /// The same bucket for a job at which no client waits, so that one slow answer does not undo it.
    pub fn patient(self) -> Self {
        Self { objects: self.objects.patient(), ..self }
    }

    pub fn url(&self) -> &str {
        &self.objects.url
    }
}

/// The number in a name such as `commits/00000000000000000042`.
fn number_in(name: &str) -> Option<u64> {
    name.rsplit('/').next()?.parse().ok()
}
