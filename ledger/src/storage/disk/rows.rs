//! Every table of the ledger's own, so that no letter is given twice. Times are nanoseconds since 1970, and integers are
//! big-endian. They are part of the format, which tests/pinned holds fast.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use bytes::Buf;
use counterfoil_forest::{Batch, Error, Forest, Table};
use counterfoil_proto::{Duration, Timestamp, time};
use counterfoil_tlog::GoalKey;

/// A commit's number (u64) and a chunk's (u16) → records, as `journal.rs` lays them out.
pub(crate) const JOURNAL: Table = Table::bulk(b'J');
/// A checkpoint's size, to the signature lines of all witnesses that cosigned it.
pub(crate) const COSIGNATURES: Table = Table::small(b'C');
/// An era and the size of a checkpoint that had a quorum. Each is entered twice: for any era, and for the era of the
/// policy's set of witnesses, so that after a change of policy the first that meets the new one is found at once.
pub(crate) const WITNESSED: Table = Table::small(b'W');
// A store of version 1 may have a cache of summaries under `U`, which nothing reads.
/// A name → a value that the store has one of.
pub(crate) const SETTINGS: Table = Table::small(b'S');
/// Lapse time (u64), goal key, position (u32) → a `HeldRequest`, for each request that waits.
pub(crate) const HELD: Table = Table::small(b'H');
/// Number (u64) → a `WatchResponse`.
pub(crate) const NOTICES: Table = Table::small(b'N');
/// A slot, and the names of its fields unless all go → the position (u32) of the event that erased its content, until that has been overwritten.
pub(crate) const SCRUBS: Table = Table::small(b'E');
/// Goal key → [`mandate_key`].
pub(crate) const MEMBERS: Table = Table::small(b'G');
/// Mandate key, the slot of a new event → the key of a goal that has grown since its draw was counted.
pub(crate) const GROWN: Table = Table::small(b'D');
/// Goal key → its draw as it was last counted, in JSON.
pub(crate) const DRAWS: Table = Table::small(b'P');
/// Mandate key → the commit before which `GROWN` has no row of it, and the sum of its draws, in JSON.
pub(crate) const MANDATES: Table = Table::small(b'M');
/// Id → a `Hold`, for each legal hold and incident that has not been lifted.
pub(crate) const HOLDS: Table = Table::small(b'X');
/// Id → a `Hold` with only its goals, for each that has been lifted.
pub(crate) const LIFTED: Table = Table::small(b'Z');
/// Goal key, the id of a hold on it that has not been lifted → nothing.
pub(crate) const HOLDS_BY_GOAL: Table = Table::small(b'K');
/// The SHA-256 of a subject's id, the key of a goal that names it → nothing.
pub(crate) const SUBJECTS: Table = Table::small(b'B');
/// Goal key, a retention that one of its scopes states (u64) → nothing.
pub(crate) const RETAINED: Table = Table::small(b'Q');
/// Time (u64), the key of a goal whose content may then expire → nothing.
pub(crate) const DUE: Table = Table::small(b'Y');
/// `committed` → a default retention (u64), how many heads `DUE` covers under it (u64), and the minimum (u64) if there is one.
pub(crate) const FOLLOWED: Table = Table::small(b'V');
/// The address at which a blob starts → the number (u64) of its commit, or 0 if it is from before the bucket.
pub(crate) const BLOBS: Table = Table::small(b'A');
/// An event's content address, and those names → its slot and the position (u32) of the event that erased it, until that has reached the bucket.
pub(crate) const BUCKET_SCRUBS: Table = Table::small(b'F');
/// The number of a commit by which a ledger took the lead → the content address at that time.
pub(crate) const TERMS: Table = Table::small(b'T');
/// A public key that has signed objects, as text → nothing.
pub(crate) const SIGNERS: Table = Table::small(b'I');

/// A group's name, which is empty for all → its `Limits`.
pub(crate) const LIMITS: Table = Table::small(b'L');
/// Goal key → the digest of the last limits that were recorded in it.
pub(crate) const BOUND: Table = Table::small(b'O');
/// Number (u64) → an `Alert`.
pub(crate) const FEED: Table = Table::small(b'R');
/// Tree id → the goal's entry, as `query/index/entry.rs` lays it out.
pub(crate) const ENTRIES: Table = Table::small(b'1');
/// A term, the byte 255, the tree id of a goal that has it → nothing.
pub(crate) const POSTINGS: Table = Table::small(b'2');
/// Time (u64), the tree id of a goal that may then have to be judged again → nothing.
pub(crate) const REVISITS: Table = Table::small(b'3');
/// The tree id of a large goal that has grown since it was judged → since when (u64) it has waited.
pub(crate) const PENDING: Table = Table::small(b'4');
/// The start of a day (u64, in seconds), the hash of a group, an agent's name → a `Tally`.
pub(crate) const TALLIES: Table = Table::small(b'5');
/// Tree id, the index (u32) after a piece's last event → where that piece lies, as `packs/pieces.rs` lays it out.
pub(crate) const PIECES: Table = Table::small(b'6');
/// What is to be taken out of a pack, as `packs/scrub.rs` lays it out, until that has been done on the disk.
pub(crate) const PACK_SCRUBS: Table = Table::small(b'7');
/// The same, from then until it has been done in the bucket.
pub(crate) const BUCKET_PACK_SCRUBS: Table = Table::small(b'8');
/// The tree id of a goal that has been retired → the record of its last event, which says so.
pub(crate) const RETIRED: Table = Table::small(b'9');
/// Time (u64), the position (u64) of a goal's last head → nothing, for a goal that was too early to retire and is then looked at again.
pub(crate) const SPARED: Table = Table::small(b'0');

/// The key in `SETTINGS` of how many heads (u64) the ledger had before it had a feed. Their events raise no alert.
pub(crate) const FEED_FROM: &[u8] = b"feed from";

/// The key in `SETTINGS` of how many notices (u64) there had been when some were last deleted, so that no number is given twice.
pub(crate) const NOTICED: &[u8] = b"noticed";

pub(crate) fn nanos(span: Duration) -> u64 {
    time::span_nanos(span).try_into().unwrap_or(u64::MAX)
}

pub(crate) fn goal_hold_key(goal: GoalKey, id: &str) -> Vec<u8> {
    [&goal.0[..], id.as_bytes()].concat()
}

pub(crate) fn due_key(time: u64, goal: GoalKey) -> Vec<u8> {
    [&time.to_be_bytes()[..], &goal.0].concat()
}

pub(crate) fn held_key(lapse: Timestamp, goal: GoalKey, index: u32) -> Vec<u8> {
    [&time::to_nanos(&lapse).to_be_bytes()[..], &goal.0, &index.to_be_bytes()].concat()
}

/// The number of the last notice.
pub(crate) fn last_notice(forest: &Forest) -> Result<u64, Error> {
    let (mut notices, number) = (forest.cursor(NOTICES), |mut bytes: &[u8]| bytes.try_get_u64());
    let last = notices.at_or_before(&u64::MAX.to_be_bytes())?.map_or(Ok(0), |(key, _)| number(key))?;
    Ok(last.max(forest.get(SETTINGS, NOTICED)?.map_or(Ok(0), |row| number(&row))?))
}

/// The key of a mandate. Each group of writers has its own names, so that none can draw on another's.
pub(crate) fn mandate_key(group: &str, name: &str) -> GoalKey {
    GoalKey::of(&format!("{group}\n{name}"))
}

/// Decodes a row that is a protobuf message.
pub(crate) fn message<M: prost::Message + Default>(row: &[u8]) -> Result<M, Error> {
    M::decode(row).map_err(|why| Error::Damaged(format!("a row cannot be read: {why}")))
}

pub(crate) type Row = (Vec<u8>, Vec<u8>);

/// Up to `limit` rows of `table`, from `from` on, for as long as their keys are `wanted`.
pub(crate) fn scan(
    forest: &Forest,
    table: Table,
    from: &[u8],
    wanted: impl Fn(&[u8]) -> bool,
    limit: usize,
) -> Result<Vec<Row>, Error> {
    let (mut cursor, mut rows) = (forest.cursor(table), Vec::new());
    while rows.len() < limit {
        let row = if rows.is_empty() { cursor.at_or_after(from) } else { cursor.forward() };
        let Some((key, value)) = row?.filter(|(key, _)| wanted(key)) else { break };
        rows.push((key.to_vec(), value.to_vec()));
    }
    Ok(rows)
}

/// Gives `visit` the key and the value of each row of `table` from `from` on, until it says that it has had enough.
pub(crate) fn visit(
    forest: &Forest,
    table: Table,
    from: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let mut cursor = forest.cursor(table);
    let mut row = cursor.at_or_after(from)?;
    while let Some((key, value)) = row
        && visit(key, value)?.is_continue()
    {
        row = cursor.forward()?;
    }
    Ok(())
}

/// The changes that the next commit will make. Reading through it sees them already.
#[derive(Default)]
pub(crate) struct Changes(BTreeMap<(Table, Vec<u8>), Option<Vec<u8>>>);

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn put(&mut self, table: Table, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.0.insert((table, key.into()), Some(value.into()));
    }

    pub fn delete(&mut self, table: Table, key: impl Into<Vec<u8>>) {
        self.0.insert((table, key.into()), None);
    }

    pub fn get(&self, forest: &Forest, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.0.get(&(table, key.to_vec())).map_or_else(|| forest.get(table, key), |changed| Ok(changed.clone()))
    }

    /// The first row whose key is `prefix` followed by `from` or more.
    pub fn first(&self, forest: &Forest, table: Table, prefix: &[u8], from: &[u8]) -> Result<Option<Row>, Error> {
        let (mut cursor, start) = (forest.cursor_under(table, prefix), [prefix, from].concat());
        let mut stored = cursor.at_or_after(&start)?;
        while stored.is_some_and(|(key, _)| self.0.contains_key(&(table, key.to_vec()))) {
            stored = cursor.forward()?;
        }
        let put = self.puts(table, prefix, from).next();
        Ok(stored.into_iter().chain(put).min().map(|(key, value)| (key.to_vec(), value.to_vec())))
    }

    /// Those of such rows that the next commit will put.
    pub fn puts(&self, table: Table, prefix: &[u8], from: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0
            .range((Bound::Included((table, [prefix, from].concat())), Bound::Unbounded))
            .take_while(move |((of, key), _)| *of == table && key.starts_with(prefix))
            .filter_map(|((_, key), value)| Some((&key[..], value.as_deref()?)))
    }

    /// Takes over `others`.
    pub fn append(&mut self, others: &mut Self) {
        self.0.append(&mut others.0);
    }

    /// Stores them with no commit, for a ledger that makes none.
    pub fn write(mut self, forest: &Forest) -> Result<(), Error> {
        let mut batch = forest.batch();
        self.stage(&mut batch);
        forest.write(batch)
    }

    /// Moves them to `batch`.
    pub fn stage(&mut self, batch: &mut Batch<'_>) {
        for ((table, key), value) in std::mem::take(&mut self.0) {
            match value {
                Some(value) => batch.put(table, &key, &value),
                None => batch.delete(table, &key),
            }
        }
    }
}
