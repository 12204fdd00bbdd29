//! Removing secrets from all that comes in, before it reaches the sequencer's thread.
//!
//! Nothing of a secret is kept, with one exception. A person approves one exact request, so the ledger must notice if another
//! secret takes the place of the one that it removed. In a request that needs an approval, the last bytes of a changed field's salt
//! are therefore a *tag*: a keyed hash of the rest of the salt and of the field as it came. To anyone without the ledger's key they
//! are as random as the rest, and they are erased with the content.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use counterfoil_proto::{event::Event, ledger::Refusal};
use counterfoil_record::{Fields, Salt, malformed};
use counterfoil_redact::{Redactor, Removed, marker};
use counterfoil_rules::decide::Original;
use counterfoil_tlog::Hash;
use prometheus_client::metrics::counter::Counter;

use crate::storage::disk::Fingerprints;

/// So many bytes of a salt stay random. They hide an erased field even from whoever has the key.
const RANDOM_BYTES: usize = 10;

/// A ledger's rules, and how many secrets they have removed.
#[derive(Default)]
pub(crate) struct Secrets {
    pub redactor: Redactor,
    pub removed: Counter,
}

impl Secrets {
    pub fn remove_from(&self, event: &mut Event) -> Result<Removed, Refusal> {
        let removed = self.redactor.event(event).map_err(|why| malformed(why.0, why.to_string()))?;
        if removed.secrets > 0 {
            self.removed.inc_by(removed.secrets as u64);
        }
        Ok(removed)
    }

    /// The `text` of a content `field`, such as a reason, without its secrets.
    pub fn remove_from_text(&self, field: &str, text: String) -> String {
        let mut holder = Event { content: [(field.into(), text)].into(), ..Event::default() };
        // Only an id can be refused, and it has none.
        drop(self.remove_from(&mut holder));
        holder.content.into_values().collect()
    }
}

/// Those of an event's content `fields` in which a marker stands for a secret.
pub(crate) fn redacted(fields: Fields) -> BTreeMap<String, Bytes> {
    fields.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| marker::is_in(value))?))).collect()
}

/// What is known of a request as it was sent, for as long as it is being decided.
pub(crate) struct Sent {
    secrets: Arc<Secrets>,
    key: Fingerprints,
    /// The hash of each content field that was changed, as it came.
    originals: Vec<(String, Hash)>,
}

impl Sent {
    pub fn new(secrets: Arc<Secrets>, key: Fingerprints, removed: Removed) -> Self {
        let originals = removed.originals.into_iter().map(|(name, value)| (name, Hash::of(&[&value]))).collect();
        Self { secrets, key, originals }
    }

    fn original(&self, name: &str) -> Option<Hash> {
        self.originals.iter().find(|(changed, _)| changed == name).map(|(_, hash)| *hash)
    }

    fn tagged(&self, mut salt: Salt, original: Hash) -> Salt {
        let (random, tag) = salt.split_at_mut(RANDOM_BYTES);
        tag.copy_from_slice(&self.key.tag(&[random, &original.0[..]].concat())[..tag.len()]);
        salt
    }

    /// The salt of the field `name`, made from a `random` one.
    pub fn salt(&self, name: &str, random: Salt) -> Salt {
        self.original(name).map_or(random, |original| self.tagged(random, original))
    }
}

impl Original for Sent {
    fn is_alike(&self, name: &str, stored: &[u8], given: &[u8]) -> bool {
        self.secrets.redactor.is_same_field(name, stored, given)
    }

    fn is_exactly(&self, name: &str, stored: &[u8], given: &[u8], salt: &dyn Fn() -> Option<Salt>) -> bool {
        let original = self.original(name).unwrap_or_else(|| Hash::of(&[given]));
        Hash::of(&[stored]) == original || salt().is_some_and(|salt| self.tagged(salt, original) == salt)
    }
}
