//! A person's signature on the record of their answer or their stop.

use std::path::PathBuf;

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::Event,
    ledger::{ListEventsRequest, SignRequest},
    time,
};
use counterfoil_record::{CheckedEntry, check_entry, signatures::Chain};
use counterfoil_redact::Redactor;
use counterfoil_tlog::{GoalKey, SignerKey};

use crate::{keygen, options::Options, output::plain};

#[derive(clap::Args)]
pub struct KeyArg {
    /// Check that the record says what you ordered, and sign for it with this key, which `keygen` makes
    #[arg(long, value_name = "FILE", env = "COUNTERFOIL_KEY")]
    key: Option<PathBuf>,
}

impl KeyArg {
    pub fn open(&self) -> Result<Option<SignerKey>> {
        self.key.as_deref().map(keygen::read).transpose()
    }
}

/// Who gives an order: the `named` person, or else the key's owner. A ledger that authenticates knows by itself.
pub fn person(named: Option<String>, key: Option<&SignerKey>, options: &Options) -> Option<String> {
    named.or_else(|| Some(key.filter(|_| !options.has_credential())?.verifier().name().to_owned()))
}

/// What a person has ordered, as they gave it.
pub struct Order<'a> {
    /// The goal's id or key.
    pub goal: &'a str,
    /// Empty if the ledger knows who they are.
    pub by: &'a str,
    pub reason: &'a str,
}

/// The record of an order, which has been found to be that order.
pub struct Checked {
    entry: CheckedEntry,
    by: String,
}

impl Order<'_> {
    /// Fetches the event at `index`. If it is this order, `by_whom` gives the person whom it names. `None` if it says anything else.
    pub async fn check(
        &self,
        ledger: &Ledger,
        index: u32,
        by_whom: impl Fn(&Event) -> Option<&str>,
    ) -> Result<Option<Checked>> {
        let request = ListEventsRequest { goal: self.goal.into(), indexes: vec![index], ..Default::default() };
        let mut page = ledger.rpc().list_events(request).await.map_err(Error::from)?.into_inner();
        let entry = page.entries.pop().context("the ledger does not give its record")?;
        let Ok(entry) = check_entry(&serde_json::to_string(&entry)?) else { return Ok(None) };
        let has_reason = match Vec::from_iter(&entry.fields)[..] {
            [] => self.reason.is_empty(),
            [(name, Some(stored))] if name == "reason" => {
                stored == self.reason || Redactor::default().is_redacted_field(name, stored, self.reason.as_bytes())
            }
            _ => false,
        };
        let is_here =
            entry.index == index && GoalKey::candidates(self.goal).any(|key| key == GoalKey::of(entry.goal()));
        let by = entry.record.event.as_ref().and_then(by_whom).filter(|by| self.by.is_empty() || *by == self.by);
        Ok(by.filter(|_| has_reason && is_here).map(str::to_owned).map(|by| Checked { entry, by }))
    }
}

impl Checked {
    pub fn event(&self) -> Option<&Event> {
        self.entry.record.event.as_ref()
    }

    /// Appends the signature, and gives its index.
    pub async fn sign(&self, ledger: &Ledger, key: &SignerKey) -> Result<u32> {
        let (CheckedEntry { index, leaf, .. }, link) = (&self.entry, Chain::new(rand::random()).next_link());
        let event = link.sign(key, self.entry.goal(), &[(*index, *leaf)], true, time::now());
        let signed = ledger.rpc().sign(SignRequest { event: Some(event) }).await.map_err(Error::from)?;
        if self.by != key.verifier().name() {
            let advice = format!("a producers file must list this key as: {} {}", key.verifier(), self.by);
            eprintln!("warning: the ledger knows you as {}, so {}", plain(&self.by), plain(&advice));
        }
        Ok(signed.into_inner().index)
    }
}

/// What is said if the record is another.
pub fn not_as_ordered(index: u32) -> String {
    format!("event #{index} is NOT what you ordered, and is not signed; `counterfoil events` shows it")
}

/// What is said if the order stands, and its signature does not.
pub const UNSIGNED: &str = "it is recorded, but not signed; the same command again signs it";
