//! Signing through an HSM that may fail, hang and come back.
//!
//! A call into a module cannot be interrupted, so one thread makes them all, and whoever needs a signature waits for that
//! with a deadline. After a failure nobody waits: the thread alone goes on trying.

use std::{
    num::NonZeroUsize,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use counterfoil_forest::Error;
use counterfoil_tlog::{Hash, Signature, VerifierKey};
use lru::LruCache;

use super::pkcs11::{Module, TokenKey};

const PATIENCE: Duration = Duration::from_secs(5);
/// Connecting and logging in may take longer than signing.
const PATIENCE_AT_START: Duration = Duration::from_secs(30);
/// How often an idle HSM is probed, and one that has failed.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Many proofs lead to the same few checkpoints, whose signatures are not stored.
const RECENT_SIGNATURES: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");

/// The keys behind one PKCS#11 module.
pub(super) struct Hsm {
    jobs: Sender<Job>,
    health: Arc<Health>,
    recent: Mutex<LruCache<Hash, Signature>>,
}

enum Job {
    Sign {
        key: VerifierKey,
        text: String,
        time: u64,
        asked: Instant,
        reply: Sender<Signature>,
    },
    /// The sender is dropped once the module is finalized.
    Stop(Sender<()>),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Hsm {
    /// Returns once each of `keys` has signed.
    pub fn start(module: &Path, keys: Vec<TokenKey>) -> Result<Self> {
        let ((jobs, queue), (started, outcome)) = (mpsc::channel(), mpsc::channel());
        let (health, path) = (Arc::<Health>::default(), module.to_owned());
        let shared = health.clone();
        thread::Builder::new().name("pkcs11".into()).spawn(move || {
            match Module::load(&path).and_then(|mut module| probe(&mut module, &keys).map(|()| module)) {
                Ok(module) => {
                    drop(started.send(Ok(())));
                    work(module, &keys, &queue, &shared);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        let outcome = outcome.recv_timeout(PATIENCE_AT_START);
        outcome.ok().with_context(|| format!("the PKCS#11 module {} does not answer", module.display()))??;
        Ok(Self { jobs, health, recent: Mutex::new(LruCache::new(RECENT_SIGNATURES)) })
    }

    pub fn sign(&self, key: &VerifierKey, text: &str, time: u64) -> Result<Signature, Error> {
        let name = Hash::of(&[key.public_key(), &time.to_be_bytes(), text.as_bytes()]);
        if let Some(signature) = lock(&self.recent).get(&name) {
            return Ok(signature.clone());
        }
        self.check()?;
        let (reply, answer) = mpsc::channel();
        drop(self.jobs.send(Job::Sign { key: key.clone(), text: text.into(), time, asked: Instant::now(), reply }));
        let signature = answer.recv_timeout(PATIENCE).map_err(|_| Error::Signing)?;
        lock(&self.recent).put(name, signature.clone());
        Ok(signature)
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.health.has_failed() { Err(Error::Signing) } else { Ok(()) }
    }
}

/// A module may crash if the process exits under it.
impl Drop for Hsm {
    fn drop(&mut self) {
        let (stopped, done) = mpsc::channel();
        drop(self.jobs.send(Job::Stop(stopped)));
        _ = done.recv_timeout(PATIENCE);
    }
}

fn probe(module: &mut Module, keys: &[TokenKey]) -> Result<()> {
    keys.iter().try_for_each(|key| module.probe(key))
}

/// `None` if the HSM works and will not sign this one text, which may be too long for it. That must not stop all other signing.
fn sign(module: &mut Module, key: &TokenKey, text: &str, time: u64) -> Result<Option<Signature>> {
    module.sign(key, text, time).map(Some).or_else(|error| {
        module.probe(key)?;
        tracing::warn!(bytes = text.len(), why = format!("{error:#}"), "the HSM did not sign one message");
        Ok(None)
    })
}

fn work(mut module: Module, keys: &[TokenKey], jobs: &Receiver<Job>, health: &Health) {
    loop {
        match jobs.recv_timeout(if health.has_failed() { RETRY_INTERVAL } else { PROBE_INTERVAL }) {
            Ok(Job::Sign { asked, .. }) if asked.elapsed() >= PATIENCE || health.has_failed() => (),
            Ok(Job::Sign { key, text, time, reply, .. }) => {
                let key = keys.iter().find(|known| known.verifier == key);
                if let Some(signature) =
                    key.and_then(|key| health.watch(|| sign(&mut module, key, &text, time))).flatten()
                {
                    drop(reply.send(signature));
                }
            }
            Err(RecvTimeoutError::Timeout) => _ = health.watch(|| probe(&mut module, keys)),
            Ok(Job::Stop(_stopped)) => return drop(module),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[derive(Default)]
struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the call that is under way began.
    busy_since: Option<Instant>,
    failure: Option<String>,
}

impl Health {
    /// Makes a `call` into the module, and notes how it went.
    fn watch<T>(&self, call: impl FnOnce() -> Result<T>) -> Option<T> {
        lock(&self.0).busy_since = Some(Instant::now());
        let (outcome, mut state) = (call(), lock(&self.0));
        state.busy_since = None;
        state.set_failure(outcome.as_ref().err().map(|error| format!("{error:#}")));
        outcome.ok()
    }

    fn has_failed(&self) -> bool {
        let mut state = lock(&self.0);
        if state.failure.is_none() && state.busy_since.is_some_and(|since| since.elapsed() >= PATIENCE) {
            state.set_failure(Some(format!("it has not answered for {PATIENCE:?}")));
        }
        state.failure.is_some()
    }
}

impl State {
    fn set_failure(&mut self, failure: Option<String>) {
        match &failure {
            same if *same == self.failure => (),
            Some(why) => tracing::error!(why, "the HSM does not sign"),
            None => tracing::info!("the HSM signs again"),
        }
        self.failure = failure;
    }
}
