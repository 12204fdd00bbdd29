//! Making a producer's signatures in the background, and sending them.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use counterfoil_proto::event::event::Kind;
use counterfoil_tlog::SignerKey;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::signer::{Draft, Signer};
use crate::{Trouble, recorder::Recorder, trouble::Tell};

/// How often it looks for signatures that are due.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Signing {
    key: Arc<SignerKey>,
    signer: Mutex<Signer>,
    /// Held from when signatures are drafted until they are queued, so that a finish waits for them and a chain stays in order.
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
    tell: Tell,
}

impl Signing {
    /// It signs with `key` and sends through `recorder`, until it is dropped.
    pub fn start(key: SignerKey, recorder: Recorder) -> Arc<Self> {
        let (tell, recorder) = (recorder.tell.clone(), Arc::new(recorder.into()));
        let signing = Arc::new(Self { key: Arc::new(key), signer: Mutex::default(), recorder, tell });
        tokio::spawn(keep_signing(Arc::downgrade(&signing)));
        signing
    }

    pub fn signer(&self) -> MutexGuard<'_, Signer> {
        self.signer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Signs and queues the `drafts` that it takes from the signer. A caller that gives up meanwhile leaves no gap in a chain.
    async fn sign(&self, drafts: impl FnOnce(&mut Signer) -> Vec<Draft>) {
        let recorder = self.recorder.clone().lock_owned().await;
        let (drafts, key) = (drafts(&mut self.signer()), self.key.clone());
        if !drafts.is_empty() {
            drop(spawn_blocking(move || drafts.into_iter().for_each(|draft| recorder.record(draft.sign(&key)))).await);
        }
    }

    /// Ends every chain, and says whether the ledger has taken all signatures within `patience`.
    pub async fn finish(&self, patience: Duration) -> bool {
        self.sign(Signer::finish).await;
        let recorder = self.recorder.lock().await;
        let is_sent = timeout(patience, recorder.flush()).await.is_ok();
        if !is_sent && !recorder.is_spooled() {
            let kinds = recorder.unanswered().into_iter().map(|event| event.kind);
            let signed = kinds.map(|kind| if let Some(Kind::Signed(it)) = kind { it.events.len() } else { 0 });
            (self.tell)(Trouble::Unsigned(signed.sum()));
        }
        is_sent
    }
}

impl Drop for Signing {
    fn drop(&mut self) {
        if let left @ 1.. = self.signer().unsigned() {
            (self.tell)(Trouble::Unsigned(left));
        }
    }
}

async fn keep_signing(signing: Weak<Signing>) {
    while let Some(signing) = signing.upgrade() {
        signing.sign(|signer| signer.due(Instant::now())).await;
        drop(signing);
        sleep(TICK).await;
    }
}
