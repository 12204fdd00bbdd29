//! Keeping the attempts that a log's own signatures prove. A stranger, who can only replay those, raises none.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use counterfoil_forest::{Error, Store, Table};
use counterfoil_tlog::{Hash, SignedCheckpoint, origin_hash};
use counterfoil_witness_proto::PushRequest;
use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::clock::Clock;

/// Origin hash and id, to an alarm as JSON and to its push.
const ALARMS: Table = Table::small(b'A');
const PUSHES: Table = Table::bulk(b'P');
/// Further ones are only logged, so that a log cannot fill the witness's disk.
const KEPT_FOR_AN_ORIGIN: usize = 100;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    ForkedLog,
    ShrunkGoal,
    RewrittenGoal,
}

/// docs/formats.md describes the fields.
#[derive(Serialize, Deserialize)]
pub struct Alarm {
    pub id: String,
    pub time: Timestamp,
    pub origin: String,
    pub kind: Kind,
    pub message: String,
    pub goal: Option<String>,
    pub earlier_checkpoint: Option<String>,
    pub checkpoint: String,
    pub heads: Vec<String>,
    pub frontier: Vec<String>,
    pub consistency: Vec<String>,
}

impl Alarm {
    pub fn new(kind: Kind, message: String, earlier: Option<&SignedCheckpoint>, offending: &SignedCheckpoint) -> Self {
        Self {
            id: String::new(),
            time: Timestamp::UNIX_EPOCH,
            origin: offending.claim().origin.clone(),
            kind,
            message,
            goal: None,
            earlier_checkpoint: earlier.map(SignedCheckpoint::to_string),
            checkpoint: offending.to_string(),
            heads: Vec::new(),
            frontier: Vec::new(),
            consistency: Vec::new(),
        }
    }
}

pub struct Alarms {
    store: Arc<Store>,
    clock: Clock,
    /// Over all origins, with those that could not be stored.
    count: AtomicU64,
    raising: Mutex<()>,
}

impl Alarms {
    pub fn open(store: Arc<Store>, clock: Clock) -> Result<Self, Error> {
        let alarms = Self { store, clock, count: AtomicU64::new(0), raising: Mutex::new(()) };
        alarms.count.store(alarms.under(&[])?.len() as u64, Ordering::Relaxed);
        Ok(alarms)
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Dates, stores and logs `alarm`. A log that offers the same checkpoint again makes no new one.
    pub fn raise(&self, mut alarm: Alarm, push: Option<&PushRequest>) {
        let attempt = serde_json::json!([alarm.kind, alarm.goal, alarm.checkpoint]).to_string();
        alarm.id = format!("{:.16}", Hash::of(&[attempt.as_bytes()]).hex());
        alarm.time = Timestamp::from_nanosecond(self.clock.now().into()).unwrap_or_default();
        let _raising = self.raising.lock().unwrap_or_else(PoisonError::into_inner);
        match self.store(&alarm, push) {
            Ok(false) => return,
            Ok(true) => tracing::error!(alarm = alarm.id, origin = alarm.origin, "ALARM: {}", alarm.message),
            Err(error) => tracing::error!("ALARM, not stored ({error}): {}", serde_json::json!(alarm)),
        }
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    /// Says whether the alarm is new.
    fn store(&self, alarm: &Alarm, push: Option<&PushRequest>) -> Result<bool, Error> {
        self.store.recover()?;
        let (origin, json) = (origin_hash(&alarm.origin), serde_json::json!(alarm).to_string());
        let kept = self.of(&origin)?;
        let is_new = kept.iter().all(|other| other.id != alarm.id);
        if is_new && kept.len() < KEPT_FOR_AN_ORIGIN {
            self.store.with(|forest| {
                let (mut batch, key) = (forest.batch(), [&origin.0, alarm.id.as_bytes()].concat());
                batch.put(ALARMS, &key, json.as_bytes());
                push.inspect(|push| batch.put(PUSHES, &key, &push.encode_to_vec()));
                forest.write(batch)
            })?;
        }
        Ok(is_new)
    }

    /// The alarms of one origin, the oldest first.
    pub fn of(&self, origin: &Hash) -> Result<Vec<Alarm>, Error> {
        let mut alarms = self.under(&origin.0)?;
        alarms.sort_by_key(|alarm| alarm.time);
        Ok(alarms)
    }

    /// The refused push of an alarm, as protobuf.
    pub fn push(&self, origin: &Hash, id: &str) -> Result<Option<Vec<u8>>, Error> {
        self.store.with(|forest| forest.get(PUSHES, &[&origin.0, id.as_bytes()].concat()))
    }

    fn under(&self, prefix: &[u8]) -> Result<Vec<Alarm>, Error> {
        self.store.with(|forest| {
            let (mut cursor, mut alarms) = (forest.cursor(ALARMS), Vec::new());
            let mut row = cursor.at_or_after(prefix)?;
            while let Some((_, json)) = row.filter(|(key, _)| key.starts_with(prefix)) {
                alarms.push(serde_json::from_slice(json).map_err(|why| Error::Damaged(format!("an alarm: {why}")))?);
                row = cursor.forward()?;
            }
            Ok(alarms)
        })
    }
}
