//! The rows of [`SCRUBS`], and which of them there are.
//!
//! A scan of that table steps over the tombstone of every row that was deleted since the last
//! compaction. So while this ledger writes, it notes the keys that it adds, and one erasure does not pay for all before it.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Erased;
use counterfoil_record::Sealed;

use super::{
    Slot, damaged,
    rows::{self, Row, SCRUBS},
};

/// Content that is to be overwritten.
#[derive(Clone)]
pub(crate) struct Scrub {
    pub slot: Slot,
    /// The names of the fields, each followed by a newline, which no name has. Empty for all. They are part of a row's key, so that
    /// no erasure's row replaces another's.
    pub names: Vec<u8>,
}

impl Scrub {
    /// The index of each event that `erased` takes content from, with the [names](Self::names) of the fields.
    pub fn targets(erased: &Erased) -> impl Iterator<Item = (u32, Vec<u8>)> {
        let whole = erased.events.iter().map(|index| (*index, Vec::new()));
        whole.chain(erased.quoting.iter().map(|quoting| (quoting.event, (quoting.fields.join("\n") + "\n").into())))
    }

    pub fn key(&self) -> Vec<u8> {
        [&self.slot.encode()[..], &self.names].concat()
    }

    pub fn from_key(key: &[u8]) -> Result<Self, Error> {
        let (slot, names) =
            key.split_first_chunk().ok_or_else(|| Error::Damaged("an erasure names no event".into()))?;
        Ok(Self { slot: Slot::decode(slot), names: names.into() })
    }
}

/// What is to take the place of the content of `event`, once the erasure at `by` has taken the fields with these [names](Scrub::names).
pub(crate) fn blank(event: Sealed<'_>, names: &[u8], by: u32) -> Result<Vec<u8>, Error> {
    let takes = |name: &str| names.is_empty() || names.split(|byte| *byte == b'\n').any(|it| it == name.as_bytes());
    match event.erased(by, takes).map_err(damaged)? {
        blank if blank.len() == event.content.len() => Ok(blank),
        _ => Err(Error::Damaged("the lengths of an event's content fields are not as they were written".into())),
    }
}

#[derive(Default)]
enum Known {
    /// There is no writer, and rows can come from the bucket.
    #[default]
    Nothing,
    /// The table must be scanned once.
    AfterScan,
    Keys(BTreeSet<Vec<u8>>),
}

#[derive(Default)]
pub(crate) struct Scrubs(Mutex<Known>);

impl Scrubs {
    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a writer will [add](Self::add) every new row from now on.
    pub fn track(&self, has_writer: bool) {
        *self.lock() = if has_writer { Known::AfterScan } else { Known::Nothing };
    }

    /// The rows for these `scrubs` have been committed.
    pub fn add(&self, scrubs: impl IntoIterator<Item = Scrub>) {
        if let Known::Keys(keys) = &mut *self.lock() {
            keys.extend(scrubs.into_iter().map(|scrub| scrub.key()));
        }
    }

    /// All rows. The caller deletes them, or else says that some are [left](Self::left).
    pub fn take(&self) -> Due {
        let mut known = self.lock();
        match std::mem::replace(&mut *known, Known::Keys(BTreeSet::new())) {
            Known::Keys(keys) => return Due::Keys(keys),
            Known::Nothing => *known = Known::Nothing,
            Known::AfterScan => (),
        }
        Due::From(Vec::new())
    }

    /// Some of the rows that were taken are still there.
    pub fn left(&self) {
        if let known @ Known::Keys(_) = &mut *self.lock() {
            *known = Known::AfterScan;
        }
    }
}

/// Rows that are still to be read.
pub(crate) enum Due {
    From(Vec<u8>),
    Keys(BTreeSet<Vec<u8>>),
}

impl Due {
    /// Up to `limit` more of them.
    pub fn next(&mut self, forest: &Forest, limit: usize) -> Result<Vec<Row>, Error> {
        match self {
            Self::From(from) => {
                let rows = rows::scan(forest, SCRUBS, from, |_| true, limit)?;
                rows.last().into_iter().for_each(|(last, _)| *from = [&last[..], &[0]].concat());
                Ok(rows)
            }
            Self::Keys(keys) => {
                // A scan may have come to a row before its key was noted.
                let row = |key: Vec<u8>| forest.get(SCRUBS, &key).map(|row| Some((key, row?))).transpose();
                std::iter::from_fn(|| keys.pop_first()).filter_map(row).take(limit).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_scanned_only_while_its_keys_are_not_known() {
        let (scrubs, slot) = (Scrubs::default(), Slot::decode(&[7; 16]));
        let take = || if let Due::Keys(keys) = scrubs.take() { Some(keys.len()) } else { None };
        assert_eq!([take(), take()], [None, None]);
        scrubs.track(true);
        assert_eq!([take(), take()], [None, Some(0)]);
        scrubs.add([Scrub { slot, names: Vec::new() }]);
        assert_eq!([take(), take()], [Some(1), Some(0)]);
        scrubs.left();
        assert_eq!([take(), take()], [None, Some(0)]);
        scrubs.track(false);
        scrubs.left();
        assert_eq!([take(), take()], [None, None]);
    }
}
