//! Keeping the ledger's signed acknowledgements in a file, and holding it to them in the background.

use std::{
    fs::File,
    io::{self, Write},
    mem::take,
    os::unix::fs::FileExt,
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use counterfoil_proto::time;
use counterfoil_tlog::{Acknowledgement, CLOCK_SKEW, Policy, Promise};
use counterfoil_verify::promise::SignedAck;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::promises::{Progress, Promises, save};
use crate::{Error, Trouble, Witness, trouble::Tell};

/// How often the witnesses are asked, and how often at the end.
const TICK: Duration = Duration::from_secs(1);
const LAST_TICKS: Duration = Duration::from_millis(50);
/// So many promises are watched at a time. While the witnesses are that far behind, more are only written to the file.
const WATCHED: usize = 1 << 20;
/// After so many seconds, promises that no witness has confirmed are told of.
const SLOW: u64 = 60;
/// So many proofs of broken promises are saved. A restored ledger can break thousands.
const PROOFS: usize = 100;

/// Where signed acknowledgements are kept, and who is asked whether the ledger keeps to them.
pub struct Acks {
    path: PathBuf,
    file: Arc<File>,
    origin: String,
    policy: Policy,
    witnesses: Vec<Witness>,
    fresh: Mutex<Fresh>,
    watch: tokio::sync::Mutex<Watch>,
}

/// What has come since the last round.
#[derive(Default)]
struct Fresh {
    promises: Promises,
    /// How many earlier ones are open, and why a witness could not be asked about them.
    open: usize,
    failure: Option<String>,
    unwatched: usize,
}

#[derive(Default)]
struct Watch {
    promises: Promises,
    saved: usize,
    has_told_of_delay: bool,
}

impl Acks {
    /// Opens the file at `path` to add to it. `policy` has the keys of one ledger, and of the `witnesses`, which must check goals.
    pub fn open(path: impl Into<PathBuf>, policy: Policy, witnesses: Vec<Witness>) -> Result<Self, Error> {
        let (path, origin) = (path.into(), witnesses.first().map(|witness| witness.origin().to_owned()));
        let origin = origin.filter(|_| policy.witnesses().iter().any(|witness| witness.checks_goals()));
        let origin = origin.ok_or_else(|| {
            Error::Settings(
                "acknowledgements are held against a witness that checks goals, and the policy has none".into(),
            )
        })?;
        let unusable =
            |why: io::Error| Error::Settings(format!("cannot keep acknowledgements in {}: {why}", path.display()));
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(unusable)?;
        prepare(&file).map_err(unusable)?;
        let (fresh, watch) = Default::default();
        Ok(Self { path, file: Arc::new(file), origin, policy, witnesses, fresh, watch })
    }

    /// Checks and keeps the `note` that came for these `promises`.
    pub(super) fn store(&self, note: &str, promises: Vec<Promise>) -> Result<(), String> {
        if note.is_empty() {
            return Err("the ledger has not signed it, and may be too old to".into());
        }
        let ack = SignedAck { note: note.parse().map_err(|why| format!("{why}"))?, promises };
        let signed = ack.verify(&self.policy).map_err(|why| why.to_string())?;
        if signed.origin != self.origin {
            return Err(format!("it comes from {}, and not from {}", signed.origin, self.origin));
        }
        // One write, so that the lines of several processes do not mix.
        let written = (&*self.file).write_all(ack.line().as_bytes());
        let mut fresh = self.fresh();
        match fresh.open + fresh.promises.count() < WATCHED {
            true => fresh.promises.add(ack, signed.due),
            false => fresh.unwatched += ack.promises.len(),
        }
        written.map_err(|why| format!("it cannot be written to {}: {why}", self.path.display()))?;
        if signed.due > time::now().seconds as u64 + Acknowledgement::DELAY + CLOCK_SKEW.as_secs() {
            return Err("it is due too far ahead; the ledger's clock is wrong, or this machine's is".into());
        }
        Ok(())
    }

    /// Asks the witnesses in the background, until it is dropped.
    pub(super) fn start(self, tell: Tell) -> Arc<Self> {
        let acks = Arc::new(self);
        let watched = Arc::downgrade(&acks);
        tokio::spawn(async move {
            while let Some(acks) = watched.upgrade() {
                acks.round(&*tell).await;
                drop(acks);
                sleep(TICK).await;
            }
        });
        acks
    }

    /// Waits for the witnesses until nothing has moved for `patience`, and says whether they have confirmed all.
    pub(super) async fn finish(&self, patience: Duration, tell: &(dyn Fn(Trouble) + Sync)) -> bool {
        self.sync(tell).await;
        let mut watching = pin!(async {
            while self.open_promises() > 0 {
                sleep(LAST_TICKS).await;
                self.round(tell).await;
            }
        });
        let mut open = self.open_promises();
        while timeout(patience, &mut watching).await.is_err() && self.open_promises() < open {
            open = self.open_promises();
        }
        self.unwitnessed().map(tell).is_none()
    }

    fn fresh(&self) -> MutexGuard<'_, Fresh> {
        self.fresh.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many promises no witness has confirmed, and could yet.
    fn open_promises(&self) -> usize {
        let fresh = self.fresh();
        fresh.open + fresh.promises.count()
    }

    /// What is to be said of the promises that no witness has confirmed, if there are any.
    fn unwitnessed(&self) -> Option<Trouble> {
        let (open, fresh) = (self.open_promises(), self.fresh());
        let cause = match &fresh.failure {
            Some(failure) => failure,
            None if open > 0 => "the ledger has not passed them on, or no witness has answered yet",
            None => "there were too many to watch",
        };
        let why = format!("{cause}. Check later with `counterfoil verify {} --online`", self.path.display());
        Some(open + fresh.unwatched).filter(|all| *all > 0).map(|all| Trouble::Unwitnessed(all, why))
    }

    /// Syncs the file, asks the witnesses about all that is open, and tells of what is wrong.
    async fn round(&self, tell: &(dyn Fn(Trouble) + Sync)) {
        let mut watch = self.watch.lock().await;
        let Watch { promises, saved, has_told_of_delay } = &mut *watch;
        let has_grown = {
            let mut fresh = self.fresh();
            let added = fresh.promises.count();
            fresh.open += added;
            promises.merge(take(&mut fresh.promises));
            added > 0
        };
        if has_grown {
            self.sync(tell).await;
        }
        let mut failure = None;
        let note = |progress: Progress| {
            for (proof, message) in progress.broken {
                *saved += 1;
                let path = if *saved <= PROOFS { save(&proof, &self.path).ok() } else { None };
                tell(Trouble::Broken { goal: proof.ack.promises[proof.position].goal, message, proof: path });
            }
            failure = progress.failure.map(|error| error.to_string()).or(failure.take());
            let mut fresh = self.fresh();
            (fresh.open, fresh.failure) = (progress.open, failure.clone());
        };
        promises.confirm(&self.origin, &self.witnesses, &self.policy, note).await;
        let now = time::now().seconds as u64;
        let is_slow = promises.first_due().is_some_and(|due| due + SLOW < now + Acknowledgement::DELAY);
        if !std::mem::replace(has_told_of_delay, is_slow) && is_slow {
            self.unwitnessed().into_iter().for_each(tell);
        }
    }

    async fn sync(&self, tell: &(dyn Fn(Trouble) + Sync)) {
        let file = self.file.clone();
        if let Ok(Err(why)) = spawn_blocking(move || file.sync_data()).await {
            tell(Trouble::BadAck(format!("{} cannot be synced: {why}", self.path.display())));
        }
    }
}

/// Refuses a file that holds something else, and ends a line that a crash has cut short.
fn prepare(mut file: &File) -> io::Result<()> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(()) };
    let own = format!("{{\"format\":\"{}\"", counterfoil_verify::promise::ACKS_FORMAT);
    let (mut start, mut end) = (vec![0; own.len().min(last as usize + 1)], [0]);
    file.read_exact_at(&mut start, 0).and_then(|()| file.read_exact_at(&mut end, last))?;
    if !own.as_bytes().starts_with(start.split(|byte| *byte == b'\n').next().unwrap_or_default()) || start[0] == b'\n' {
        return Err(io::Error::other("the file holds something else"));
    }
    if end == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
}
