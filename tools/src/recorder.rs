//! Sending events in the background. Each is stored, or refused aloud, or handed back at the close.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::File,
    io,
    mem::replace,
    path::PathBuf,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use counterfoil_proto::{
    event::Event,
    ledger::{Ack, Reason, Wait, ack},
};
use prost::Message;
use tokio::{sync::watch, task::spawn_blocking};

use crate::{
    Ledger, Trouble,
    ledger::certificate_alert,
    spool::{Spool, SpoolFile, Writer},
    trouble::Tell,
};

/// New work waits while this much is unanswered.
const QUEUE_BYTES: usize = 64 << 20;
const PAUSE: Duration = Duration::from_millis(200);
/// How often the spool is searched for what other processes have left.
const SEARCH: Duration = Duration::from_secs(10);
const REFUSED: &str = "the ledger refuses an event in it, which `counterfoil spool send` may get through later";

#[derive(Default)]
struct Queue {
    /// What has no answer yet, oldest first.
    events: VecDeque<Event>,
    bytes: usize,
    answered: u64,
    /// How many events had been recorded when the unanswered ones were last handed back.
    handed_back: u64,
    spool: Option<Writer>,
    /// The number, from 1, of the last event that is not in the spool.
    last_unspooled: u64,
    /// Whether the ledger is away, and the spool's folder past its limit.
    is_spool_full: bool,
    /// Whether what the spool held at the start is still to be sent.
    has_leftovers: bool,
}

pub(crate) struct Recorder {
    queue: Arc<watch::Sender<Queue>>,
    pub tell: Tell,
    /// The sender goes on until this is dropped and the queue is empty.
    _open: Arc<()>,
}

impl Recorder {
    /// It also sends what earlier processes have left in the ledger's spool, if it `adopts`.
    pub fn start(ledger: Ledger, tell: Tell, adopts: bool) -> Self {
        let next_search = (adopts && ledger.spool.is_some()).then(Instant::now);
        let spool = ledger.spool.clone().map(Writer::new);
        let queue = Queue { spool, has_leftovers: next_search.is_some(), ..Queue::default() };
        let (queue, open) = (Arc::new(watch::Sender::new(queue)), Arc::new(()));
        let (warnings, kept, last_locked_out) = Default::default();
        let sender =
            Sender { ledger, queue: queue.clone(), tell: tell.clone(), next_search, warnings, kept, last_locked_out };
        tokio::spawn(sender.run(Arc::downgrade(&open)));
        Self { queue, tell, _open: open }
    }

    pub fn record(&self, event: Event) {
        if let Err(refusal) = Ledger::fits(&event) {
            return (self.tell)(Trouble::Refused(Box::new(event), refusal));
        }
        let mut failure = None;
        self.queue.send_modify(|queue| failure = queue.push(event));
        if let Some(why) = failure {
            (self.tell)(Trouble::Spool(format!(
                "events wait only in memory, since the spool cannot be written: {why}"
            )));
        }
    }

    pub async fn room(&self) {
        drop(self.queue.subscribe().wait_for(|queue| queue.bytes < QUEUE_BYTES && !queue.is_spool_full).await);
    }

    pub async fn flush(&self) {
        let given = self.queue.borrow().recorded();
        drop(self.queue.subscribe().wait_for(|queue| queue.answered >= given && !queue.has_leftovers).await);
    }

    pub fn unanswered(&self) -> Vec<Event> {
        self.queue.send_modify(|queue| queue.handed_back = queue.recorded());
        self.queue.borrow().events.iter().cloned().collect()
    }

    /// Whether each event that has no answer is in the spool.
    pub fn is_spooled(&self) -> bool {
        let queue = self.queue.borrow();
        queue.last_unspooled <= queue.answered
    }
}

impl Queue {
    fn recorded(&self) -> u64 {
        self.answered + self.events.len() as u64
    }

    /// Returns why the spool did not take it, unless the same goes for the event before.
    fn push(&mut self, event: Event) -> Option<io::Error> {
        let number = self.recorded() + 1;
        let written = self.spool.as_mut().map(|spool| spool.write(&event, number));
        self.bytes += event.encoded_len();
        self.events.push_back(event);
        if matches!(written, Some(Ok(()))) {
            return None;
        }
        let before = replace(&mut self.last_unspooled, number);
        written?.err().filter(|_| before == 0 || before + 1 < number)
    }
}

/// The first of `events`, as many as make a batch.
fn batch<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Event> {
    let mut bytes = 0;
    let has_room = |event: &&Event| {
        let is_first = bytes == 0;
        bytes += event.encoded_len();
        is_first || bytes <= Ledger::BATCH_BYTES
    };
    events.into_iter().take(Ledger::BATCH_EVENTS).take_while(has_room).cloned().collect()
}

struct Sender {
    ledger: Ledger,
    queue: Arc<watch::Sender<Queue>>,
    tell: Tell,
    next_search: Option<Instant>,
    /// The ledger's warnings, and the files of the spool that cannot be sent. Each is told once.
    warnings: BTreeSet<String>,
    kept: BTreeSet<PathBuf>,
    /// The number of the last event that waited while the ledger refused the credential.
    last_locked_out: u64,
}

/// Its task is dropped when the runtime ends.
impl Drop for Sender {
    fn drop(&mut self) {
        let queue = self.queue.borrow();
        let left = queue.events.iter().take(queue.last_unspooled.saturating_sub(queue.answered) as usize);
        let lost: Vec<Event> = left.skip(queue.handed_back.saturating_sub(queue.answered) as usize).cloned().collect();
        drop(queue);
        if !lost.is_empty() {
            (self.tell)(Trouble::Lost(lost));
        }
    }
}

impl Sender {
    async fn run(mut self, open: Weak<()>) {
        let mut changes = self.queue.subscribe();
        loop {
            if let (Some(spool), Some(due)) = (self.ledger.spool.clone(), self.next_search)
                && due <= Instant::now()
            {
                self.send_leftovers(&spool).await;
            }
            let events = batch(&changes.borrow_and_update().events);
            if !events.is_empty() {
                self.send_own(events).await;
            } else if open.strong_count() == 0 {
                return;
            } else {
                drop(tokio::time::timeout(Duration::from_secs(5), changes.changed()).await);
            }
        }
    }

    async fn send_own(&mut self, events: Vec<Event>) {
        let first = self.queue.borrow().answered + 1;
        let last = first + events.len() as u64 - 1;
        self.queue.send_modify(|queue| queue.spool.iter_mut().for_each(|spool| spool.sending(last)));
        // A refusal is told before a flush can return.
        for ((number, event), refusal) in (first..).zip(&events).zip(self.deliver(&events).await) {
            if refusal == Some(Reason::Damaged) || refusal == Some(Reason::Forbidden) && number <= self.last_locked_out
            {
                let mut path = None;
                self.queue
                    .send_modify(|queue| path = queue.spool.as_mut().and_then(|spool| spool.keep(number, &event.id)));
                path.into_iter().for_each(|path| self.keep(path, &REFUSED));
            }
        }
        self.queue.send_modify(|queue| {
            queue.bytes -= queue.events.drain(..events.len()).map(|event| event.encoded_len()).sum::<usize>();
            queue.answered = last;
            queue.spool.iter_mut().for_each(|spool| spool.answered(last));
        });
    }

    async fn send_leftovers(&mut self, spool: &Spool) {
        for file in spool.leftovers().unwrap_or_default() {
            if !self.kept.contains(&file.path)
                && let Err(why) = self.send_file(&file).await
            {
                self.keep(file.path, &why);
            }
        }
        self.next_search = Some(Instant::now() + SEARCH);
        self.queue.send_if_modified(|queue| replace(&mut queue.has_leftovers, false));
    }

    fn keep(&mut self, path: PathBuf, why: &dyn std::fmt::Display) {
        if !self.kept.contains(&path) {
            (self.tell)(Trouble::Spool(format!("{} stays in the spool: {why}", path.display())));
            self.kept.insert(path);
        }
    }

    async fn send_file(&mut self, file: &SpoolFile) -> io::Result<()> {
        let Some(contents) = file.read()? else { return Ok(()) };
        let (mut rest, mut refused) = (&contents.events[..], BTreeSet::new());
        while !rest.is_empty() {
            let events = batch(rest);
            rest = &rest[events.len()..];
            for (event, refusal) in events.iter().zip(self.deliver(&events).await) {
                if matches!(refusal, Some(Reason::Forbidden | Reason::Damaged)) {
                    refused.insert(event.id.clone());
                }
            }
        }
        match contents.damage.or_else(|| (!refused.is_empty()).then(|| io::Error::other(REFUSED))) {
            Some(obstacle) => file.keep(contents.length, &refused).and(Err(obstacle)),
            None => file.sent(contents.length),
        }
    }

    /// Sends `events` until the ledger answers, and tells what it has to say of them. Returns for each why it was refused, if it was.
    async fn deliver(&mut self, events: &[Event]) -> Vec<Option<Reason>> {
        let (mut is_delayed, mut was_locked_out) = (false, false);
        let response = loop {
            let request = self.ledger.append_request(events.to_vec(), Wait::Synced);
            let (is_certificate_refused, error) = match self.ledger.append_once(request).await {
                Ok(response) => break response,
                Err(status) => (certificate_alert(&status).is_some(), self.ledger.blame(status)),
            };
            was_locked_out |= error.is_lockout() || is_certificate_refused;
            if !replace(&mut is_delayed, true) {
                (self.tell)(Trouble::Delayed(error));
            }
            self.tend_spool().await;
            tokio::time::sleep(PAUSE).await;
        };
        if was_locked_out {
            // The lockout ends only with this answer, so the events that came since the last try waited through it too.
            self.last_locked_out = self.queue.borrow().recorded();
        }
        self.queue.send_if_modified(|queue| replace(&mut queue.is_spool_full, false));
        self.ledger.guard.iter().for_each(|guard| guard.appended(events, &response));
        events.iter().zip(response.acks).map(|(event, ack)| self.pass_on(event, ack)).collect()
    }

    fn pass_on(&mut self, event: &Event, ack: Ack) -> Option<Reason> {
        match ack.result {
            Some(ack::Result::Refusal(refusal)) => {
                let reason = refusal.reason();
                (self.tell)(Trouble::Refused(Box::new(event.clone()), refusal));
                return Some(reason);
            }
            Some(ack::Result::Stored(it)) if !it.warning.is_empty() && self.warnings.insert(it.warning.clone()) => {
                (self.tell)(Trouble::Warned(event.id.clone(), it.warning))
            }
            _ => (),
        }
        None
    }

    /// Events that wait for long must outlast a power cut too, and must not fill the disk.
    async fn tend_spool(&self) {
        let Some(spool) = self.ledger.spool.clone() else { return };
        let mut paths = Vec::new();
        self.queue.send_modify(|queue| paths.extend(queue.spool.iter_mut().flat_map(Writer::take_unsynced)));
        let is_full = spawn_blocking(move || {
            paths.iter().for_each(|path| drop(File::open(path).and_then(|file| file.sync_all())));
            spool.is_full()
        });
        let is_full = is_full.await.unwrap_or_default();
        if is_full && !self.queue.borrow().is_spool_full {
            (self.tell)(Trouble::Spool("the spool is full, so new work waits; `counterfoil spool` shows why".into()));
        }
        self.queue.send_modify(|queue| queue.is_spool_full = is_full);
    }
}
