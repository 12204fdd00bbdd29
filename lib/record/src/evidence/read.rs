//! Reading an evidence file in one pass. Entries are checked on all cores, a batch at a time, and verifying keeps only their
//! leaf hashes.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{BufReader, ErrorKind, Read},
    marker::PhantomData,
};

use counterfoil_proto::event::{Quoting, event::Kind};
use counterfoil_tlog::Hash;
use rayon::prelude::*;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{FORMAT, Invalid, limited::Limited};
use crate::{BadRecord, CheckedEntry, check_entry, limits::EVENT_JSON_BYTES, signatures::Signatures};

/// Entries are read until they have this size, or are so many, and then checked together.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_ENTRIES: usize = 1 << 10;

pub(super) struct File<K> {
    pub goal: String,
    pub goal_checkpoint: Option<String>,
    pub first_proof: String,
    pub last_proof: String,
    pub events: Events<K>,
}

/// What is kept of the entries.
pub(super) trait Kept: Default + Extend<CheckedEntry> + Send {}

impl Kept for Vec<CheckedEntry> {}
impl Kept for Discard {}

impl<K: Kept> File<K> {
    /// A field that is unknown or repeated is refused, so the file can show nothing that is not checked.
    pub fn read(source: impl Read) -> Result<Self, Invalid> {
        let read = &Cell::new(0);
        let mut json =
            serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, Limited { source, read }));
        let file = json.deserialize_map(Object(Entries { read, kept: PhantomData }));
        file.and_then(|file| json.end().map(|()| file)).map_err(invalid)
    }
}

fn invalid(why: serde_json::Error) -> Invalid {
    Invalid::Refused(match why.io_error_kind() {
        Some(ErrorKind::FileTooLarge) => format!("an entry or a field is past the limit of {EVENT_JSON_BYTES} bytes"),
        Some(_) => return Invalid::Unreadable(why.into()),
        None if why.is_eof() => format!("the file is cut short, so get it again: it ends in line {}", why.line()),
        None => format!("it is not evidence as `counterfoil export` writes it: {:.2000}", why.to_string()),
    })
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Field {
    Format,
    Goal,
    GoalCheckpoint,
    FirstProof,
    LastProof,
    Events,
}

/// Reads the outer object.
struct Object<'a, K>(Entries<'a, K>);

impl<'de, K: Kept> Visitor<'de> for Object<'_, K> {
    type Value = File<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<File<K>, A::Error> {
        let (mut format, mut goal, mut goal_checkpoint, mut first_proof, mut last_proof, mut events) =
            Default::default();
        while let Some(field) = object.next_key()? {
            match field {
                Field::Format => once(&mut format, "format", known_format(object.next_value()?)?),
                Field::Goal => once(&mut goal, "goal", object.next_value()?),
                Field::GoalCheckpoint => once(&mut goal_checkpoint, "goal_checkpoint", object.next_value()?),
                Field::FirstProof => once(&mut first_proof, "first_proof", object.next_value()?),
                Field::LastProof => once(&mut last_proof, "last_proof", object.next_value()?),
                Field::Events => once(&mut events, "events", object.next_value_seed(&self.0)?),
            }?;
        }
        format.ok_or_else(|| Error::missing_field("format"))?;
        Ok(File {
            goal: goal.ok_or_else(|| Error::missing_field("goal"))?,
            goal_checkpoint: goal_checkpoint.flatten(),
            first_proof: first_proof.ok_or_else(|| Error::missing_field("first_proof"))?,
            last_proof: last_proof.ok_or_else(|| Error::missing_field("last_proof"))?,
            events: events.ok_or_else(|| Error::missing_field("events"))?,
        })
    }
}

fn once<T, E: Error>(field: &mut Option<T>, name: &'static str, value: T) -> Result<(), E> {
    field.replace(value).map_or(Ok(()), |_| Err(E::duplicate_field(name)))
}

fn known_format<E: Error>(format: String) -> Result<(), E> {
    let other = || E::custom(format!("its format is {format:?}, and this release reads {FORMAT}; use a newer one"));
    (format == FORMAT).then_some(()).ok_or_else(other)
}

/// Reads the list of entries.
struct Entries<'a, K> {
    /// The bytes that were read since the last entry ended.
    read: &'a Cell<usize>,
    kept: PhantomData<K>,
}

impl<K> Entries<'_, K> {
    /// The next entries, and whether more may follow.
    fn batch<'de, A: SeqAccess<'de>>(&self, list: &mut A) -> Result<(Vec<Box<RawValue>>, bool), A::Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES && batch.len() < BATCH_ENTRIES {
            let Some(entry) = list.next_element::<Box<RawValue>>()? else { return Ok((batch, false)) };
            self.read.set(0);
            bytes += entry.get().len();
            batch.push(entry);
        }
        Ok((batch, true))
    }
}

impl<'de, K: Kept> DeserializeSeed<'de> for &Entries<'_, K> {
    type Value = Events<K>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Events<K>, D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de, K: Kept> Visitor<'de> for &Entries<'_, K> {
    type Value = Events<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Events<K>, A::Error> {
        let (mut events, (mut batch, mut goes_on)) = (Events::default(), self.batch(&mut list)?);
        while goes_on {
            // The next batch is read while this one is checked.
            (batch, goes_on) = rayon::in_place_scope(|scope| {
                scope.spawn(|_| events.check(batch));
                self.batch(&mut list)
            })?;
        }
        events.check(batch);
        let unexplained =
            |index| format!("event {index} has content marked as erased, and no event records that erasure");
        events.fault = events.fault.or_else(|| events.unexplained.keys().next().map(unexplained));
        Ok(events)
    }
}

/// Keeps nothing of the entries.
#[derive(Default)]
pub(super) struct Discard;

impl Extend<CheckedEntry> for Discard {
    fn extend<T: IntoIterator<Item = CheckedEntry>>(&mut self, _: T) {}
}

#[derive(Default)]
pub(super) struct Events<K> {
    pub kept: K,
    pub leaves: Vec<Hash>,
    /// The goal that every record names.
    pub goal: Option<String>,
    pub disclosed: usize,
    pub withheld: usize,
    pub erased: usize,
    pub newer: usize,
    pub authenticated: usize,
    pub signatures: Signatures,
    /// By entry, the erased fields whose erasure has not come yet.
    unexplained: BTreeMap<u32, Vec<String>>,
    /// What is wrong with the first entry that is wrong.
    pub fault: Option<String>,
}

impl<K: Kept> Events<K> {
    fn check(&mut self, batch: Vec<Box<RawValue>>) {
        if self.fault.is_none() {
            let checked: Vec<_> = batch.into_par_iter().map(|entry| check_entry(entry.get())).collect();
            self.fault = checked.into_iter().try_for_each(|entry| self.take(entry)).err();
        }
    }

    fn take(&mut self, checked: Result<CheckedEntry, BadRecord>) -> Result<(), String> {
        let expected = self.leaves.len();
        let entry = checked.map_err(|why| format!("event {expected}: {why}"))?;
        match (entry.index as usize).checked_sub(expected) {
            Some(0) => (),
            Some(1) => return Err(format!("1 event is missing or out of order: event {expected}")),
            Some(gap) => return Err(format!("{gap} events are missing or out of order, from event {expected} on")),
            None => return Err(format!("event {} comes again where event {expected} should be", entry.index)),
        }
        if self.goal.get_or_insert_with(|| entry.goal().to_owned()) != entry.goal() {
            return Err(format!("event {expected} belongs to another goal than the events before it"));
        }
        self.signatures.push(&entry.record, &self.leaves);
        self.leaves.push(entry.leaf);
        self.disclosed += entry.disclosed;
        self.withheld += entry.withheld;
        self.erased += entry.erased.len();
        self.authenticated += usize::from(!entry.record.submitter.is_empty());
        self.newer += usize::from(entry.is_newer);
        self.unexplained.extend((!entry.erased.is_empty()).then(|| (entry.index, entry.erased.clone())));
        if let Some(Kind::Erased(erased)) = entry.record.event.as_ref().and_then(|event| event.kind.as_ref()) {
            erased.events.iter().for_each(|index| _ = self.unexplained.remove(index));
            for Quoting { event, fields } in &erased.quoting {
                let (mut left, taken) =
                    (self.unexplained.remove(event).unwrap_or_default(), BTreeSet::from_iter(fields));
                left.retain(|name| !taken.contains(name));
                self.unexplained.extend((!left.is_empty()).then_some((*event, left)));
            }
        }
        self.kept.extend([entry]);
        Ok(())
    }
}
