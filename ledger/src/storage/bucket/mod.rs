//! Keeping the ledger in an object store, which then carries durability and decides who writes.
//!
//! | Object | Holds | Changes |
//! |---|---|---|
//! | `commits/NUMBER` | The rows of one commit, and the hash of the commit before | Never |
//! | `content/NUMBER-ADDRESS` | A blob: the content of one commit. Empty for a commit that began a term | When some of it is erased |
//! | `snapshots/NUMBER`, `parts/HASH` | RocksDB's files at that commit or later | Old ones are deleted |
//! | `leader` | A heartbeat | Every second |
//! | `tokens` | The API tokens' hashes, and their revocations | When one is made or revoked |
//!
//! All safety rests on one rule: whoever creates commit N has seen all before it, and the store lets only one do so. The heartbeat
//! and the clocks decide only when a standby tries.
//!
//! `backend.rs` states what a store must do, and `cloud.rs` does that with a real one. `objects.rs` settles writes that fail,
//! `probe.rs` checks the store, and `signed.rs` signs what goes there. `commits.rs` writes and reads the chain, `blobs.rs` has the
//! content, `erasure.rs` its rewriting, `snapshots.rs` the snapshots, and `tokens.rs` the tokens.

pub mod backend;
mod blobs;
mod cloud;
mod commits;
mod erasure;
mod heartbeat;
mod objects;
mod probe;
mod signed;
mod snapshots;
mod tokens;

use std::{
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result};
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
use snapshots::Inventory;
use url::Url;

use super::lock;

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
}

impl BucketOptions {
    /// The bucket that they name, if they name one. Nothing is asked of it yet.
    pub(crate) fn connect(&self) -> Result<Option<BucketSetup>> {
        let Some(url) = &self.bucket else { return Ok(None) };
        let (cloud, Self { takeover_after, snapshot_commits, .. }) =
            (Cloud::open(url).context("--bucket")?, self.clone());
        Ok(Some(BucketSetup { url: cloud.url.clone(), backend: Arc::new(cloud), takeover_after, snapshot_commits }))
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
}

pub(crate) struct Bucket {
    machine: Machine,
    objects: Objects,
    signer: Signer,
    /// Tells this process's commits from any other's.
    pub id: u128,
    pub takeover_after: Duration,
    pub snapshot_commits: u64,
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
    /// The files of the last snapshot that this process made, which need not be read again. It is held while one is made.
    uploaded: Mutex<Inventory>,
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
            confirmed: Mutex::new(machine.clock.monotonic()),
            is_commit_due: AtomicBool::new(false),
            is_heartbeat_refused: AtomicBool::new(false),
            leftover_probe: Mutex::default(),
            scrubbing: Mutex::default(),
            uploaded: Mutex::default(),
        }
    }

    pub fn url(&self) -> &str {
        &self.objects.url
    }
}

/// The number in a name such as `commits/00000000000000000042`.
fn number_in(name: &str) -> Option<u64> {
    name.rsplit('/').next()?.parse().ok()
}
