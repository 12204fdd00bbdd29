//! Taking nothing on the operator's word: checking each record against what was sent, signing for it, and keeping the ledger's
//! signed acknowledgements.

mod acks;
pub mod check;
pub mod promises;
pub mod signer;

use std::{
    fmt,
    pin::pin,
    slice::from_ref,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

pub use acks::Acks;
use check::{Mismatch, check_copy, check_decision, check_request};
use counterfoil_proto::{
    event::{Decision, Event, event::Kind},
    ledger::{AppendResponse, AuthorizeResponse, RecordCopy, ack},
};
use counterfoil_tlog::{GoalKey, Hash, Promise, SignerKey};
use prost::Message;
use signer::{Draft, Signer};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    Error, Ledger, Trouble,
    recorder::{Recorder, Tell},
};

/// How often signatures are made that are due.
const SIGNING_TICK: Duration = Duration::from_millis(100);
/// How often the witnesses are asked, and how often at the end.
const WATCHING_TICK: Duration = Duration::from_secs(1);
const LAST_TICKS: Duration = Duration::from_millis(50);

/// What a producer does so that it need not trust the ledger's operator. With either, it checks each record against what it sent.
#[derive(Default)]
pub struct Safeguards {
    key: Option<SignerKey>,
    acks: Option<Acks>,
}

impl Safeguards {
    /// Signs for each record with `key`, which `counterfoil keygen` makes. That adds a `signed` event to a goal at most once a second.
    #[must_use]
    pub fn signing_with(self, key: SignerKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Has the ledger sign each response, keeps that in `acks`, and checks that the witnesses get what it promises.
    #[must_use]
    pub fn keeping(self, acks: Acks) -> Self {
        Self { acks: Some(acks), ..self }
    }
}

/// Why [`Ledger::finish`] cannot vouch for all that was sent. Each cause has been told as a [`Trouble`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsettled {
    /// A record was not what was sent, an acknowledgement was bad, or a promise was broken.
    #[error("the ledger has not recorded all as it was sent")]
    Wrong,
    /// Time ran out before all was signed and witnessed.
    #[error("not all has been signed and witnessed yet")]
    Incomplete,
}

struct Signing {
    key: Arc<SignerKey>,
    signer: Mutex<Signer>,
    /// Held from when signatures are drafted until they are queued, so that a finish waits for them and a chain stays in order.
    recorder: Arc<tokio::sync::Mutex<Recorder>>,
}

impl Signing {
    fn signer(&self) -> MutexGuard<'_, Signer> {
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
}

/// The safeguards of one connection, at work.
pub(crate) struct Guard {
    signing: Option<Signing>,
    acks: Option<Arc<Acks>>,
    tell: Tell,
    is_wrong: Arc<AtomicBool>,
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

impl Guard {
    /// `None` if there is nothing to do. `plain` is the connection without any.
    pub fn start(plain: &Ledger, Safeguards { key, acks }: Safeguards, tell: Tell) -> Option<Arc<Self>> {
        if key.is_none() && acks.is_none() {
            return None;
        }
        let (acks, is_wrong) = (acks.map(Arc::new), Arc::new(AtomicBool::new(false)));
        let found = is_wrong.clone();
        let tell: Tell = Arc::new(move |trouble| {
            let is_fault = matches!(trouble, Trouble::Altered { .. } | Trouble::BadAck(_) | Trouble::Broken { .. });
            found.fetch_or(is_fault || matches!(trouble, Trouble::Refused(..)), Ordering::Relaxed);
            tell(trouble);
        });
        let guard =
            |signing| Arc::new(Self { signing, acks: acks.clone(), tell: tell.clone(), is_wrong: is_wrong.clone() });
        // Signatures are checked and acknowledged like other events, and not signed again.
        let recorder = || Arc::new(Recorder::start(plain.guarded_by(Some(guard(None))), tell.clone()).into());
        let guard =
            guard(key.map(|key| Signing { key: Arc::new(key), signer: Mutex::default(), recorder: recorder() }));
        if guard.signing.is_some() {
            tokio::spawn(keep_signing(Arc::downgrade(&guard)));
        }
        if let Some(acks) = &acks {
            tokio::spawn(keep_watching(Arc::downgrade(acks), tell.clone()));
        }
        Some(guard)
    }

    pub fn wants_signed_acks(&self) -> bool {
        self.acks.is_some()
    }

    /// Takes the `response` to a batch of `events`.
    pub fn appended(&self, events: &[Event], response: &AppendResponse) {
        let mut encoded = Vec::new();
        self.take(events, response, |event, copy| {
            encoded.clear();
            event.encode_raw(&mut encoded);
            check_copy(&encoded, copy, false).map(Some)
        });
    }

    /// Takes the `response` to a `request` that was sent again with `Append`, since no answer of `Authorize` will bring its record.
    pub fn recovered(&self, request: &Event, response: &AppendResponse) {
        self.take(from_ref(request), response, |request, copy| unless_erased(check_request(request, copy)));
    }

    /// `check` gives the leaf hash of each record that is to be signed.
    fn take(
        &self,
        events: &[Event],
        response: &AppendResponse,
        mut check: impl FnMut(&Event, &RecordCopy) -> Result<Option<Hash>, Mismatch>,
    ) {
        let (mut promises, mut checked) = (Vec::new(), Vec::with_capacity(events.len()));
        for (event, ack) in events.iter().zip(&response.acks) {
            let Some(ack::Result::Stored(stored)) = &ack.result else { continue };
            let (index, leaf) = (stored.index, Hash::try_from(&stored.leaf_hash[..]).unwrap_or_default());
            match given(&stored.copy).and_then(|copy| check(event, copy)) {
                Ok(Some(found)) if found == leaf => checked.push((event, index, leaf)),
                Ok(Some(_)) => self.altered(event, "its record does not make its leaf hash"),
                Ok(None) => (),
                Err(why) => self.altered(event, why),
            }
            promises.extend(self.acks.is_some().then(|| Promise { goal: GoalKey::of(&event.goal), index, leaf }));
        }
        self.settle(checked, &response.signed_ack, promises);
    }

    /// Takes the `response` to a `request`. Work must not go ahead unless the ledger has recorded that very request and decision.
    pub fn decided(&self, request: &Event, response: &AuthorizeResponse) -> Result<(), Error> {
        let (decided, goal) = (response.decided.as_ref(), GoalKey::of(&request.goal));
        let checked =
            given(&response.decision).and_then(|copy| check_decision(request, decided, copy)).and_then(|()| {
                let checked = check_request(request, given(&response.request)?);
                if decided.is_some_and(|it| it.decision() == Decision::Denied) {
                    unless_erased(checked)
                } else {
                    checked
                }
            });
        let copies = [(response.request_index, &response.request), (response.index, &response.decision)];
        let promise = |(index, copy): (u32, &Option<RecordCopy>)| {
            Some(Promise { goal, index, leaf: Hash::leaf(&copy.as_ref()?.record) })
        };
        let leaf = checked.iter().flatten().map(|leaf| (request, response.request_index, *leaf));
        self.settle(leaf, &response.signed_ack, copies.into_iter().filter_map(promise).collect());
        checked.map(drop).inspect_err(|why| self.altered(request, why)).map_err(|why| Error::Garbled(why.to_string()))
    }

    fn altered(&self, event: &Event, why: impl ToString) {
        (self.tell)(Trouble::Altered { goal: event.goal.clone(), id: event.id.clone(), why: why.to_string() });
    }

    fn settle<'a>(
        &self,
        checked: impl IntoIterator<Item = (&'a Event, u32, Hash)>,
        note: &str,
        promises: Vec<Promise>,
    ) {
        if let Some(signing) = &self.signing {
            let (mut signer, now) = (signing.signer(), Instant::now());
            for (event, index, leaf) in checked {
                signer.add(&event.goal, index, leaf, matches!(event.kind, Some(Kind::Closed(_))), now);
            }
        }
        if let Some(Err(why)) =
            self.acks.as_ref().filter(|_| !promises.is_empty()).map(|acks| acks.keep(note, promises))
        {
            (self.tell)(Trouble::BadAck(why));
        }
    }

    /// Gives up once nothing has moved for `patience`.
    pub async fn finish(&self, patience: Duration) -> Result<(), Unsettled> {
        let mut is_complete = true;
        if let Some(signing) = &self.signing {
            signing.sign(Signer::finish).await;
            let recorder = signing.recorder.lock().await;
            if timeout(patience, recorder.flush()).await.is_err() {
                let events = recorder.unanswered().into_iter();
                let signed =
                    events.map(|event| if let Some(Kind::Signed(it)) = event.kind { it.events.len() } else { 0 });
                (self.tell)(Trouble::Unsigned(signed.sum()));
                is_complete = false;
            }
        }
        if let Some(acks) = &self.acks {
            acks.sync(&*self.tell).await;
            let mut watching = pin!(async {
                while acks.open_promises() > 0 {
                    sleep(LAST_TICKS).await;
                    acks.round(&*self.tell).await;
                }
            });
            let mut open = acks.open_promises();
            while timeout(patience, &mut watching).await.is_err() && acks.open_promises() < open {
                open = acks.open_promises();
            }
            if let Some(trouble) = acks.unwitnessed() {
                (self.tell)(trouble);
                is_complete = false;
            }
        }
        match (self.is_wrong.load(Ordering::Relaxed), is_complete) {
            (true, _) => Err(Unsettled::Wrong),
            (false, false) => Err(Unsettled::Incomplete),
            (false, true) => Ok(()),
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(left @ 1..) = self.signing.as_ref().map(|signing| signing.signer().unsigned()) {
            (self.tell)(Trouble::Unsigned(left));
        }
    }
}

fn given(copy: &Option<RecordCopy>) -> Result<&RecordCopy, Mismatch> {
    copy.as_ref().ok_or_else(|| "the ledger has not sent its record, and may be too old to".into())
}

/// A request that may not go ahead can have lost its input, as one does that lapses. That is no fault of the ledger's.
fn unless_erased(checked: Result<Option<Hash>, Mismatch>) -> Result<Option<Hash>, Mismatch> {
    if matches!(checked, Err(Mismatch::Withheld(_))) { Ok(None) } else { checked }
}

async fn keep_signing(guard: Weak<Guard>) {
    while let Some(guard) = guard.upgrade() {
        if let Some(signing) = &guard.signing {
            signing.sign(|signer| signer.due(Instant::now())).await;
        }
        drop(guard);
        sleep(SIGNING_TICK).await;
    }
}

async fn keep_watching(acks: Weak<Acks>, tell: Tell) {
    while let Some(acks) = acks.upgrade() {
        acks.round(&*tell).await;
        drop(acks);
        sleep(WATCHING_TICK).await;
    }
}
