//! Keeping the ledger in an object store, which then carries durability and decides who writes.
//!
//! | Object | Holds | Changes |
//! |---|---|---|
//! | `commits/NUMBER` | The rows of one commit, and the hash of the commit before | Never |
//! | `content/NUMBER-ADDRESS` | One piece of content: that of a commit | When some of it is erased |
//! | `snapshots/NUMBER`, `parts/HASH` | RocksDB's files at that commit or later | Old ones are deleted |
//! | `leader` | A pulse | Every second |
//!
//! All safety rests on one rule: whoever creates commit N has seen all before it, and the store lets only one do so. The pulse
//! and the clocks decide only when a standby tries.
//!
//! `objects.rs` talks to the store and `signed.rs` signs what goes there. `commits.rs` writes and follows the chain, `lead.rs`
//! chooses between those, `pieces.rs` has the content, `snapshots.rs` the snapshots, and `attach.rs` ties a directory to
//! a bucket at the start.

mod attach;
mod commits;
mod lead;
mod objects;
mod pieces;
mod signed;
mod snapshots;
mod upkeep;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::value_parser;
pub(crate) use commits::Link;
use counterfoil_forest::Error;
use counterfoil_proto::time::duration_between;
use counterfoil_tlog::SignerKey;
pub(crate) use lead::{POLL, Standby};
use objects::Objects;
pub(crate) use pieces::{Piece, fetched_from};
use signed::Signer;
pub(crate) use upkeep::start_upkeep;
use url::Url;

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

pub(crate) struct Bucket {
    objects: Objects,
    signer: Signer,
    /// Tells this process's commits from any other's.
    id: u128,
    takeover: Duration,
    snapshot_commits: u64,
    /// When this process last knew that the last commit was its own.
    confirmed: Mutex<Instant>,
    /// The transcript of rows that are on disk already, and go to the bucket with the next commit.
    relayed: Mutex<Vec<u8>>,
}

impl Bucket {
    /// The bucket that `options` name, if they name one. Nothing is asked of it yet.
    pub fn open(options: &BucketOptions, keys: &[SignerKey]) -> Result<Option<Self>> {
        let Some(url) = &options.bucket else { return Ok(None) };
        Ok(Some(Self {
            objects: Objects::open(url).context("--bucket")?,
            signer: Signer::new(keys),
            id: rand::random(),
            takeover: options.takeover_after,
            snapshot_commits: options.snapshot_commits,
            confirmed: Mutex::new(Instant::now()),
            relayed: Mutex::default(),
        }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number in a name such as `commits/00000000000000000042`.
fn number_in(name: &str) -> Option<u64> {
    name.rsplit('/').next()?.parse().ok()
}

/// So many requests are made at a time.
const TOGETHER: usize = 16;

/// Does `work` on all `items` at once, since each mostly waits for the store.
fn together<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if let [only] = items {
        return vec![work(only)];
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Tries a step up to three times, so that one lost connection does not undo a longer job.
fn again<T>(step: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    let retry = |error| if matches!(error, Error::Remote(_)) { step() } else { Err(error) };
    step().or_else(retry).or_else(retry)
}
