//! Putting a ledger together from its parts.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use counterfoil_redact::Redactor;
use counterfoil_service::{Directory, Key, Machine, Signer};
use counterfoil_tlog::{Policy, PolicyWitness};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::{
    BucketSetup, Control, Custody, Intake, Pace, Reader, Remote, Scheduler, Sequencer, Task, Tuning,
    clock::Clock,
    core::Replica,
    cosign::Witnesses,
    judge::Judge,
    storage::{
        self, Checkpoints, Storage,
        bucket::{Bucket, Link},
        directory::{self, FORMAT},
    },
    upkeep,
};

/// Gives the way to a witness of the policy, if it has one, for the ledger with this origin.
pub type Connect<'a> = &'a dyn Fn(&PolicyWitness, &str) -> Result<Option<Arc<dyn Remote>>>;

/// All that a ledger takes from outside.
pub struct Setup<'a> {
    /// Its clock, randomness and disk.
    pub machine: Machine,
    /// What runs its tasks.
    pub scheduler: Arc<dyn Scheduler>,
    /// Its directory.
    pub path: &'a Path,
    /// Who is to cosign its checkpoints.
    pub policy: Policy,
    /// How they are reached.
    pub connect: Connect<'a>,
    /// How often they may be asked, where that is not the default.
    pub paces: &'a [Pace],
    /// The directory is first moved onto this, or filled from it.
    pub bucket: Option<BucketSetup>,
    /// Whether the directory is to be taken for an old copy.
    pub is_restored: bool,
    /// Intervals, caches and retention.
    pub tuning: Tuning,
    /// The rules by which secrets are removed.
    pub redactor: Redactor,
}

/// An open ledger. Nothing happens in it until its [`Sequencer`] and its [tasks](Self::tasks) are run.
#[derive(Clone)]
pub struct Ledger {
    /// Takes events and requests.
    pub intake: Intake,
    /// Answers questions.
    pub reader: Arc<Reader>,
    /// Takes orders about content.
    pub custody: Custody,
    pub(crate) replica: Arc<Replica>,
    pub(crate) witnesses: Arc<Witnesses>,
    tuning: Tuning,
}

impl Ledger {
    /// Opens and locks a ledger's directory.
    pub fn open(setup: Setup<'_>) -> Result<(Self, Sequencer)> {
        let Setup { machine, scheduler, path, policy, connect, paces, bucket, is_restored, tuning, redactor } = setup;
        if bucket.is_some() {
            directory::adopt(&machine, path)?;
        }
        let keys = Directory::keys(&*machine.disk, path, FORMAT)?;
        let origin = keys.first().context("the keys file is empty")?.verifier().name().to_owned();
        let remote =
            |witness| connect(witness, &origin).with_context(|| format!("the URL of witness {}", witness.name));
        let remotes = policy.witnesses().iter().map(remote).collect::<Result<_>>()?;

        let signer = Signer::new(Key::open_all(path, &keys)?);
        let bucket = bucket.map(|bucket| Bucket::new(&machine, bucket, signer.clone()));
        let storage = Storage::open(&machine, path, bucket, is_restored).map_err(storage::advise)?;
        ensure!(
            storage.bucket.is_some() || storage.store.with(Link::load)?.is_none(),
            "{} belongs to a bucket, and going on without that would fork the log; give --bucket",
            path.display()
        );
        storage.directory.upgrade(FORMAT)?;
        // What is left stays noted, so a ledger whose disk fails still serves reads.
        if let Err(error) = storage.with(|forest| storage.scrub_disk(forest)) {
            tracing::error!(%error, "an erasure cannot be finished yet");
        }

        let clock = Arc::new(Clock::new(machine.clock.clone(), &policy));
        let checkpoints = Checkpoints::new(origin, signer, policy, clock.clone());
        let replica = Arc::new(Replica::new(storage, checkpoints, clock, scheduler, redactor));
        let witnesses = Arc::new(Witnesses::new(replica.clone(), remotes, paces)?);
        let (sequencer, intake) = Sequencer::start(replica.clone(), tuning)?;
        let reader = Arc::new(Reader::new(replica.clone(), witnesses.clone(), intake.hurry(), tuning)?);
        let custody = Custody::new(reader.clone(), intake.clone(), tuning.retention_policy());
        Ok((Self { intake, reader, custody, replica, witnesses, tuning }, sequencer))
    }

    /// What is to run beside the sequencer. Once the ledger is `stopping`, they start no long work.
    pub fn tasks(&self, stopping: &CancellationToken) -> Vec<Task> {
        let mut tasks = upkeep::tasks(&self.replica, self.tuning, stopping);
        tasks.extend([
            self.witnesses.clone().run(self.intake.clone()).boxed(),
            self.reader.clone().drop_idle_goals().boxed(),
            self.custody.clone().keep_expiring().boxed(),
            self.custody.clone().keep_scrubbing(false).boxed(),
            self.custody.clone().keep_packing(self.tuning.pack_after, stopping.clone()).boxed(),
            self.custody.clone().keep_freeing(stopping.clone()).boxed(),
            self.custody.clone().keep_pacing(stopping.clone()).boxed(),
            self.custody.clone().keep_retiring(self.tuning.retire_after).boxed(),
            self.custody.clone().keep_answering_compact().boxed(),
        ]);
        tasks.extend(Judge::new(self.reader.clone(), self.intake.clone(), self.tuning).tasks());
        tasks.extend(self.replica.storage.bucket.is_some().then(|| self.custody.clone().keep_scrubbing(true).boxed()));
        tasks
    }

    /// Takes orders about ceilings, prices and bans.
    pub fn control(&self) -> Control {
        Control { reader: self.reader.clone(), intake: self.intake.clone() }
    }

    /// Why it takes no events at present.
    pub fn trouble(&self) -> Option<&'static str> {
        self.replica.progress().trouble()
    }

    /// Returns once the process must end, because only a new start can mend its store or say what is wrong with it.
    pub async fn failed(&self) {
        self.replica.fatal.cancelled().await;
    }
}
