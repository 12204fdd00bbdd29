//! Reading an evidence file in one pass. Each entry is checked as it comes, and only its leaf hash is kept.

use std::fmt;

use counterfoil_tlog::Hash;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::FORMAT;
use crate::check_entry;

/// A field that is not listed here is refused, so the file can show nothing that is not checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "format", deserialize_with = "known_format")]
    _format: (),
    pub goal: String,
    pub goal_checkpoint: Option<String>,
    pub first_proof: String,
    pub last_proof: String,
    pub events: Events,
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match String::deserialize(deserializer)? {
        format if format == FORMAT => Ok(()),
        other => Err(D::Error::custom(format!("its format is {other:?}, and this program reads {FORMAT}"))),
    }
}

#[derive(Default)]
pub(super) struct Events {
    pub leaves: Vec<Hash>,
    /// The goal that every record names.
    pub goal: Option<String>,
    pub disclosed: usize,
    pub withheld: usize,
    pub newer: usize,
    /// What is wrong with the first entry that is wrong.
    pub fault: Option<String>,
}

impl Events {
    fn take(&mut self, json: &str) -> Result<(), String> {
        let expected = self.leaves.len();
        let entry = check_entry(json).map_err(|why| format!("event {expected}: {why}"))?;
        match (entry.index as usize).checked_sub(expected) {
            Some(0) => (),
            Some(1) => return Err(format!("1 event is missing or out of order: event {expected}")),
            Some(gap) => return Err(format!("{gap} events are missing or out of order, from event {expected} on")),
            None => return Err(format!("event {} comes again where event {expected} should be", entry.index)),
        }
        if *self.goal.get_or_insert_with(|| entry.event.goal.clone()) != entry.event.goal {
            return Err(format!("event {expected} belongs to another goal than the events before it"));
        }
        self.leaves.push(entry.leaf);
        self.disclosed += entry.disclosed;
        self.withheld += entry.withheld;
        self.newer += usize::from(entry.is_newer);
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Events {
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
        Ok(self)
    }
}
