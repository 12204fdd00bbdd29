//! The safeguards of one connection, through which each of the ledger's responses passes.

use std::{
    fmt,
    num::NonZeroUsize,
    slice::from_ref,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use counterfoil_proto::{
    event::{Decision, Event, event::Kind},
    ledger::{AppendResponse, AuthorizeResponse, RecordCopy, ack},
};
use counterfoil_tlog::{GoalKey, Hash, Promise};
use futures_util::future::BoxFuture;
use lru::LruCache;
use prost::Message;

use super::{
    Acks, Safeguards,
    check::{Mismatch, check_copy, check_decision, check_request},
    signing::Signing,
};
use crate::{Error, FinishError, Ledger, Trouble, guard::Guard, recorder::Recorder, trouble::Tell};

/// So many requests are remembered to have been checked. A held one is asked again, and may have lost its input by then.
const REQUESTS: NonZeroUsize = NonZeroUsize::new(1 << 14).expect("not zero");

pub(super) struct SafeguardsInUse {
    signing: Option<Arc<Signing>>,
    acks: Option<Arc<Acks>>,
    tell: Tell,
    /// Whether the ledger has been found at fault, and whether an appended record could not be checked.
    is_wrong: Arc<AtomicBool>,
    is_incomplete: AtomicBool,
    /// By its record's leaf hash, the goal and the id of each request that was checked lately.
    requests: Mutex<LruCache<Hash, (String, String)>>,
}

impl fmt::Debug for SafeguardsInUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

impl SafeguardsInUse {
    /// `None` if there is nothing to do. `plain` is the connection without any safeguard.
    pub fn start(plain: &Ledger, Safeguards { key, acks }: Safeguards, tell: Tell) -> Option<Arc<dyn Guard>> {
        if key.is_none() && acks.is_none() {
            return None;
        }
        let is_wrong = Arc::new(AtomicBool::new(false));
        let found = is_wrong.clone();
        let tell: Tell = Arc::new(move |trouble| {
            let is_fault = matches!(trouble, Trouble::Altered { .. } | Trouble::BadAck(_) | Trouble::Broken { .. });
            found.fetch_or(is_fault || matches!(trouble, Trouble::Refused(..)), Ordering::Relaxed);
            tell(trouble);
        });
        let acks = acks.map(|acks| acks.start(tell.clone()));
        let guard = |signing| {
            let (acks, tell, is_wrong, requests) =
                (acks.clone(), tell.clone(), is_wrong.clone(), LruCache::sparse(REQUESTS).into());
            Arc::new(Self { signing, acks, tell, is_wrong, is_incomplete: AtomicBool::new(false), requests })
        };
        // Signatures are checked and acknowledged like other events, and not signed again.
        let recorder = || Recorder::start(plain.guarded_by(Some(guard(None))), tell.clone(), false);
        Some(guard(key.map(|key| Signing::start(key, recorder()))))
    }

    /// `check` gives each record's leaf hash.
    fn take(
        &self,
        events: &[Event],
        response: &AppendResponse,
        mut check: impl FnMut(&Event, &RecordCopy) -> Result<Hash, Mismatch>,
    ) {
        let (mut promises, mut checked) = (Vec::new(), Vec::with_capacity(events.len()));
        for (event, ack) in events.iter().zip(&response.acks) {
            let Some(ack::Result::Stored(stored)) = &ack.result else { continue };
            let (index, leaf) = (stored.index, Hash::try_from(&stored.leaf_hash[..]).unwrap_or_default());
            match given(&stored.copy).and_then(|copy| check(event, copy)) {
                Ok(found) if found == leaf => checked.push((event, index, leaf)),
                Ok(_) => self.report(event, &"its record does not make its leaf hash".into(), false),
                Err(mismatch) => self.report(event, &mismatch, stored.resent),
            }
            promises.extend(self.acks.is_some().then(|| Promise { goal: GoalKey::of(&event.goal), index, leaf }));
        }
        self.sign(checked);
        self.store(&response.signed_ack, promises);
    }

    fn check_request(&self, request: &Event, copy: &RecordCopy) -> Result<Hash, Mismatch> {
        let (checked, leaf) = (check_request(request, copy), Hash::leaf(&copy.record));
        let (mut known, name) =
            (self.requests.lock().unwrap_or_else(PoisonError::into_inner), (request.goal.clone(), request.id.clone()));
        match checked {
            Ok(_) => drop(known.put(leaf, name)),
            Err(Mismatch::Withheld(_) | Mismatch::AskedBefore) if known.get(&leaf) == Some(&name) => (),
            Err(mismatch) => return Err(mismatch),
        }
        Ok(leaf)
    }

    /// Tells of a record that is not signed. If the event was sent before, and is not shown to differ, that accuses nobody.
    fn report(&self, event: &Event, mismatch: &Mismatch, was_sent_before: bool) {
        let (goal, id, why) = (event.goal.clone(), event.id.clone(), mismatch.to_string());
        let is_innocent = was_sent_before && !matches!(mismatch, Mismatch::Differs(_));
        (self.tell)(if is_innocent {
            Trouble::Unchecked { goal, id, why }
        } else {
            Trouble::Altered { goal, id, why }
        });
    }

    /// Has records signed that have been checked. Each comes with the event that was sent for it, its index and its leaf hash.
    fn sign<'a>(&self, checked: impl IntoIterator<Item = (&'a Event, u32, Hash)>) {
        let Some(signing) = &self.signing else { return };
        let (mut signer, now) = (signing.signer(), Instant::now());
        // A signature comes this way from the spool.
        for (event, index, leaf) in
            checked.into_iter().filter(|(event, ..)| !matches!(event.kind, Some(Kind::Signed(_))))
        {
            signer.add(&event.goal, index, leaf, matches!(event.kind, Some(Kind::Closed(_))), now);
        }
    }

    fn store(&self, note: &str, promises: Vec<Promise>) {
        let acks = self.acks.as_ref().filter(|_| !promises.is_empty());
        if let Some(Err(why)) = acks.map(|acks| acks.store(note, promises)) {
            (self.tell)(Trouble::BadAck(why));
        }
    }
}

impl Guard for SafeguardsInUse {
    fn wants_signed_acks(&self) -> bool {
        self.acks.is_some()
    }

    fn appended(&self, events: &[Event], response: &AppendResponse) {
        let mut encoded = Vec::new();
        self.take(events, response, |event, copy| {
            encoded.clear();
            event.encode_raw(&mut encoded);
            let checked = check_copy(&encoded, copy, false);
            self.is_incomplete.fetch_or(checked.is_err(), Ordering::Relaxed);
            checked
        });
    }

    fn recovered(&self, request: &Event, response: &AppendResponse) {
        self.take(from_ref(request), response, |request, copy| self.check_request(request, copy));
    }

    /// Work must not go ahead unless the ledger has recorded that very request and decision.
    /// The decision is signed too, so that no other can take its place.
    fn decided(&self, request: &Event, response: &AuthorizeResponse) -> Result<(), Error> {
        let (decided, goal) = (response.decided.as_ref(), GoalKey::of(&request.goal));
        let copies = [(response.request_index, &response.request), (response.index, &response.decision)];
        let promise = |(index, copy): (u32, &Option<RecordCopy>)| {
            Some(Promise { goal, index, leaf: Hash::leaf(&copy.as_ref()?.record) })
        };
        self.store(&response.signed_ack, copies.into_iter().filter_map(promise).collect());

        let checked =
            given(&response.decision).and_then(|copy| check_decision(request, decided, copy)).and_then(|leaf| {
                self.sign([(request, response.index, leaf)]);
                self.check_request(request, given(&response.request)?)
            });
        let mismatch = match checked {
            Ok(leaf) => {
                self.sign([(request, response.request_index, leaf)]);
                return Ok(());
            }
            Err(mismatch) => mismatch,
        };
        let is_innocent = match mismatch {
            Mismatch::Differs(_) => false,
            Mismatch::Withheld(_) => decided.is_some_and(|it| it.decision() == Decision::Denied),
            Mismatch::AskedBefore => true,
        };
        self.report(request, &mismatch, is_innocent);
        if is_innocent { Ok(()) } else { Err(Error::Garbled(mismatch.to_string())) }
    }

    fn finish(&self, patience: Duration) -> BoxFuture<'_, Result<(), FinishError>> {
        Box::pin(async move {
            let mut is_complete = !self.is_incomplete.load(Ordering::Relaxed);
            if let Some(signing) = &self.signing {
                is_complete &= signing.finish(patience).await;
            }
            if let Some(acks) = &self.acks {
                is_complete &= acks.finish(patience, &*self.tell).await;
            }
            match (self.is_wrong.load(Ordering::Relaxed), is_complete) {
                (true, _) => Err(FinishError::Wrong),
                (false, false) => Err(FinishError::Incomplete),
                (false, true) => Ok(()),
            }
        })
    }
}

fn given(copy: &Option<RecordCopy>) -> Result<&RecordCopy, Mismatch> {
    copy.as_ref().ok_or_else(|| "the ledger has not sent its record, and may be too old to".into())
}
