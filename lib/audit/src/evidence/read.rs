//! Reading an evidence file in one pass. Each entry is checked as it comes, and verifying keeps only its leaf hash.

use std::{
    collections::BTreeSet,
    fmt,
    io::{BufReader, Read},
};

use counterfoil_proto::event::event::Kind;
use counterfoil_tlog::Hash;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{FORMAT, Invalid};
use crate::{CheckedEntry, check_entry};

/// A field that is not listed here is refused, so the file can show nothing that is not checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "K: Default + Extend<CheckedEntry>")]
pub(super) struct File<K> {
    #[serde(rename = "format", deserialize_with = "known_format")]
    _format: (),
    pub goal: String,
    pub goal_checkpoint: Option<String>,
    pub first_proof: String,
    pub last_proof: String,
    pub events: Events<K>,
}

impl<K: Default + Extend<CheckedEntry>> File<K> {
    pub fn read(file: impl Read) -> Result<Self, Invalid> {
        serde_json::from_reader(BufReader::with_capacity(1 << 16, file)).map_err(|why| match why {
            _ if why.is_io() => Invalid::Unreadable(why.into()),
            _ if why.is_eof() => Invalid::Refused(format!("the file is cut short: it ends in line {}", why.line())),
            _ => Invalid::Refused(format!("it is not evidence as `counterfoil export` writes it: {why}")),
        })
    }
}

/// Keeps nothing of the entries.
#[derive(Default)]
pub(super) struct Discard;

impl Extend<CheckedEntry> for Discard {
    fn extend<T: IntoIterator<Item = CheckedEntry>>(&mut self, _: T) {}
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match String::deserialize(deserializer)? {
        format if format == FORMAT => Ok(()),
        other => Err(D::Error::custom(format!("its format is {other:?}, and this program reads {FORMAT}"))),
    }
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
    /// The entries with erased fields whose erasure has not come yet.
    unexplained: BTreeSet<u32>,
    /// What is wrong with the first entry that is wrong.
    pub fault: Option<String>,
}

impl<K: Extend<CheckedEntry>> Events<K> {
    fn take(&mut self, json: &str) -> Result<(), String> {
        let expected = self.leaves.len();
        let entry = check_entry(json).map_err(|why| format!("event {expected}: {why}"))?;
        match (entry.index as usize).checked_sub(expected) {
            Some(0) => (),
            Some(1) => return Err(format!("1 event is missing or out of order: event {expected}")),
            Some(gap) => return Err(format!("{gap} events are missing or out of order, from event {expected} on")),
            None => return Err(format!("event {} comes again where event {expected} should be", entry.index)),
        }
        if self.goal.get_or_insert_with(|| entry.goal().to_owned()) != entry.goal() {
            return Err(format!("event {expected} belongs to another goal than the events before it"));
        }
        self.leaves.push(entry.leaf);
        self.disclosed += entry.disclosed;
        self.withheld += entry.withheld;
        self.erased += entry.erased;
        self.newer += usize::from(entry.is_newer);
        self.unexplained.extend((entry.erased > 0).then_some(entry.index));
        if let Some(Kind::Erased(erased)) = entry.record.event.as_ref().and_then(|event| event.kind.as_ref()) {
            erased.events.iter().for_each(|index| _ = self.unexplained.remove(index));
        }
        self.kept.extend([entry]);
        Ok(())
    }
}

impl<'de, K: Default + Extend<CheckedEntry>> Deserialize<'de> for Events<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, K: Extend<CheckedEntry>> Visitor<'de> for Events<K> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<Box<RawValue>>()? {
            if self.fault.is_none() {
                self.fault = self.take(entry.get()).err();
            }
        }
        let unexplained =
            |index| format!("event {index} has content marked as erased, and no event records that erasure");
        self.fault = self.fault.or_else(|| self.unexplained.first().map(unexplained));
        Ok(self)
    }
}
