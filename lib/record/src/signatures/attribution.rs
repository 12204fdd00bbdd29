//! Who signed which events of a goal, and what nobody did.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use counterfoil_tlog::{GoalKey, KeyKind, VerifierKey};
use rayon::prelude::*;
use serde::Serialize;

use super::{
    Producers, Signatures,
    collect::{Author, Unchecked},
    is_signed_by, person_of,
};
use crate::text::count;

/// So many runs of indexes are written out in a sentence.
const SPANS_NAMED: usize = 8;

/// What a goal's signatures show.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Attribution {
    /// In the order of their keys.
    pub signers: Vec<Signer>,
    /// The ledger's own events for which nobody signs. They need no signature, and are the ledger's word.
    pub own_events: Vec<u32>,
    /// Those of them that stop work, for a ban or in nobody's name.
    pub own_stops: Vec<u32>,
    /// Empty if every other event is signed, and no signature is missing.
    pub problems: Vec<Problem>,
}

/// A key that has signed in the goal.
#[derive(Clone, Debug, Serialize)]
pub struct Signer {
    /// The name in the key.
    pub name: String,
    /// The public key.
    pub key: String,
    /// Whether the producers file has it. `None` where there was no such file.
    pub listed: Option<bool>,
    /// The indexes of the events for which it signs.
    pub events: Vec<u32>,
    /// Whether each of its chains ends with a last signature. If not, its producer still ran or had crashed, or the end was dropped.
    pub finished: bool,
}

impl Signer {
    /// What it signs for, as a sentence without its full stop.
    pub fn describe(&self) -> String {
        let what = match &self.events[..] {
            [] => "no event that the goal has".into(),
            events => format!("{}: {}", count(events.len(), "event"), spans(events)),
        };
        let unlisted = if self.listed == Some(false) { ". Its key is NOT listed" } else { "" };
        let open = if self.finished { "" } else { ". Its chain has not ended, so it may have sent more" };
        format!("{} signs for {what}{unlisted}{open}", self.name)
    }
}

impl Attribution {
    /// What it means that there is no problem, as a sentence without its full stop.
    pub fn describe_whole(&self) -> String {
        let own = match (&self.own_events[..], &self.own_stops[..]) {
            ([], _) => String::new(),
            (events, []) => format!(" but the ledger's own ({})", spans(events)),
            (events, stops) => format!(" but the ledger's own ({}, with a stop at {})", spans(events), spans(stops)),
        };
        format!("every event{own} is signed, and no chain has a gap")
    }
}

/// The sorts of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A good signature is over other records than the goal has at those indexes.
    Changed,
    /// A chain lacks a signature that a later one follows.
    Gap,
    /// A signature does not verify.
    BadSignature,
    /// An answer or a stop is not signed by the person in whose name it is.
    UnsignedOrder,
    /// Events are signed only by a key that is not listed.
    UnknownKey,
    /// Events have no signature.
    Unsigned,
    /// Events have no signature, and come after all that an unfinished chain signs.
    UnsignedTail,
}

/// A reason not to believe that the goal is what its producers sent.
#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    /// Its sort.
    pub kind: Fault,
    /// The indexes of the events that it is about.
    pub events: Vec<u32>,
    /// What is wrong, as a sentence without its full stop.
    pub message: String,
}

/// Rising `indexes` in short, such as `#0 to #5, #9`.
pub fn spans(indexes: &[u32]) -> String {
    let runs = Vec::from_iter(indexes.chunk_by(|a, b| a.checked_add(1) == Some(*b)));
    let words = runs.iter().take(SPANS_NAMED).map(|run| match run {
        [first, .., last] => format!("#{first} to #{last}"),
        run => format!("#{}", run[0]),
    });
    let more: usize = runs.iter().skip(SPANS_NAMED).map(|run| run.len()).sum();
    Vec::from_iter(words).join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// One key's good signatures, by chain and then by number.
type Chains<'a> = BTreeMap<&'a str, BTreeMap<u32, &'a Unchecked>>;

/// An attribution that is being worked out.
struct Survey<'a> {
    signatures: &'a Signatures,
    producers: Option<&'a Producers>,
    /// For each event, whether a signature that counts covers it.
    is_signed: Vec<bool>,
    /// For each event, whether a problem names it already.
    is_named: Vec<bool>,
    /// The unfinished chain of a key that counts which stops earliest: the index after its last event, and its key's name.
    tail: Option<(u32, &'a str)>,
    found: Attribution,
}

impl Signatures {
    /// Checks the signatures of `goal`. With `producers`, only their keys count. Without, any key does, which shows that the records
    /// are as that key signed them, and not whose it is.
    pub fn attribute(&self, goal: GoalKey, producers: Option<&Producers>) -> Attribution {
        let (good, bad) = self.verify(goal);
        let (is_signed, is_named) = (vec![false; self.authors.len()], vec![false; self.authors.len()]);
        let mut survey =
            Survey { signatures: self, producers, is_signed, is_named, tail: None, found: Attribution::default() };
        good.iter().for_each(|(key, chains)| survey.follow(key, chains));
        survey.report(Fault::BadSignature, bad, |events| format!("the signature in {} does not verify", spans(events)));
        survey.find_unknown_keys();
        survey.find_unsigned();
        survey.found.own_events = survey.unsigned(&[Author::Ledger, Author::LedgersStop]);
        survey.found.own_stops = survey.unsigned(&[Author::LedgersStop]);
        survey.found.problems.sort_by_key(|problem| problem.kind);
        survey.found
    }

    /// The good signatures by their keys, and the indexes of the others.
    fn verify(&self, goal: GoalKey) -> (BTreeMap<&str, Chains<'_>>, Vec<u32>) {
        let texts = BTreeSet::from_iter(self.unchecked.iter().map(|signature| signature.signed.key.as_str()));
        let parse = |text: &str| {
            text.parse::<VerifierKey>().ok().filter(|key| key.kind() == KeyKind::Log && key.to_string() == text)
        };
        let keys: HashMap<&str, VerifierKey> =
            texts.into_iter().filter_map(|text| Some((text, parse(text)?))).collect();
        let is_good = |signature: &&Unchecked| {
            keys.get(signature.signed.key.as_str()).is_some_and(|key| is_signed_by(key, goal, &signature.signed))
        };
        let (good, bad): (Vec<&Unchecked>, Vec<&Unchecked>) = self.unchecked.par_iter().partition(is_good);
        let mut by_key = BTreeMap::<&str, Chains<'_>>::new();
        for signature in good {
            let chain = by_key.entry(&signature.signed.key).or_default().entry(&signature.signed.chain).or_default();
            // Anyone can copy a signature beside other indexes, which must not take the place of the true one.
            let kept = chain.entry(signature.signed.number).or_insert(signature);
            if signature.fits && !kept.fits {
                *kept = signature;
            }
        }
        (by_key, bad.iter().map(|signature| signature.index).collect())
    }
}

impl<'a> Survey<'a> {
    fn report(&mut self, kind: Fault, events: Vec<u32>, message: impl FnOnce(&[u32]) -> String) {
        if !events.is_empty() {
            for index in &events {
                self.is_named.get_mut(*index as usize).into_iter().for_each(|is_named| *is_named = true);
            }
            self.found.problems.push(Problem { kind, message: message(&events), events });
        }
    }

    /// Goes through all that `key` has signed.
    fn follow(&mut self, key: &'a str, chains: &Chains<'a>) {
        let (name, listed) = (person_of(key), self.producers.map(|producers| producers.person(key)));
        // `None` for a key that does not count.
        let person = listed.unwrap_or(Some(name));
        let (mut events, mut changed, mut finished) = (Vec::new(), Vec::new(), true);
        for chain in chains.values() {
            for signature in chain.values() {
                if signature.fits { &mut events } else { &mut changed }.extend(&signature.signed.events);
            }
            let is_finished = chain.values().next_back().is_some_and(|signature| signature.signed.last);
            finished &= is_finished;
            if person.is_some() {
                self.find_gaps(name, chain);
                let signed = chain.values().flat_map(|signature| &signature.signed.events);
                let end = signed.max().map_or(0, |last| last.saturating_add(1));
                self.tail = self.tail.into_iter().chain((!is_finished).then_some((end, name))).min();
            }
        }
        for indexes in [&mut events, &mut changed] {
            indexes.sort_unstable();
            indexes.dedup();
        }
        if let Some(person) = person {
            for index in &events {
                let people = &self.signatures.people;
                self.is_signed[*index as usize] |= people.get(index).is_none_or(|by| by == person);
            }
            self.report(Fault::Changed, changed, |events| {
                let which = spans(events);
                format!("{name} signed other records than the goal has at {which}: at least one was changed, moved or dropped")
            });
        }
        let (name, key, listed) = (name.to_owned(), key.to_owned(), listed.map(|person| person.is_some()));
        self.found.signers.push(Signer { name, key, listed, events, finished });
    }

    fn find_gaps(&mut self, name: &str, chain: &BTreeMap<u32, &Unchecked>) {
        let mut expected = 0;
        for (number, signature) in chain {
            let missing = u64::from(*number) - expected;
            if missing > 0 {
                self.report(Fault::Gap, vec![signature.index], |_| {
                    let (missing, index) = (count(missing, "signature"), signature.index);
                    format!("the chain of {name} lacks {missing} before #{index}, so something was dropped")
                });
            }
            expected = u64::from(*number) + 1;
        }
    }

    /// Whether the event at `index` is by one of `authors`, has no signature that counts, and is named in no problem yet.
    fn is_open(&self, index: u32, authors: &[Author]) -> bool {
        let at = index as usize;
        authors.contains(&self.signatures.authors[at]) && !self.is_signed[at] && !self.is_named[at]
    }

    /// All such events.
    fn unsigned(&self, authors: &[Author]) -> Vec<u32> {
        (0..self.is_signed.len() as u32).filter(|index| self.is_open(*index, authors)).collect()
    }

    fn find_unknown_keys(&mut self) {
        let unknown = Vec::from_iter(self.found.signers.iter().filter(|signer| signer.listed == Some(false)).cloned());
        for Signer { key, mut events, .. } in unknown {
            events.retain(|index| self.is_open(*index, &[Author::Producer, Author::Person]));
            self.report(Fault::UnknownKey, events, |events| {
                format!("only a key that is not listed signs for {}: {key}", spans(events))
            });
        }
    }

    fn find_unsigned(&mut self) {
        let (signatures, mut orders) = (self.signatures, BTreeMap::<&str, Vec<u32>>::new());
        for index in self.unsigned(&[Author::Person]) {
            orders.entry(&signatures.people[&index]).or_default().push(index);
        }
        for (by, events) in orders {
            self.report(Fault::UnsignedOrder, events, |events| {
                format!("the answer or stop in the name of {by} at {} has no signature of that person", spans(events))
            });
        }
        let mut unsigned = self.unsigned(&[Author::Producer]);
        let (start, name) = self.tail.unwrap_or((u32::MAX, ""));
        let tail = unsigned.split_off(unsigned.partition_point(|index| *index < start));
        self.report(Fault::Unsigned, unsigned, |events| {
            format!(
                "nobody signs for {}: {}. The sender had no key or crashed before its first signature, or the ledger made that up",
                count(events.len(), "event"),
                spans(events)
            )
        });
        self.report(Fault::UnsignedTail, tail, |events| {
            format!(
                "nobody signs for a tail of {}: {}. The chain of {name} breaks off before it, as it does when a producer \
                 crashes or has yet to sign. The ledger could also have made the tail up",
                count(events.len(), "event"),
                spans(events)
            )
        });
    }
}
