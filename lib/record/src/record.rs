//! Splitting an event into its record, which is hashed, and its content, which can be withheld.
//!
//! Sealed content is, for each of the record's commitments in turn: the value's length (u32, big-endian), the salt and
//! the value. An erased field keeps its length. Its value is zeros, and its salt is `erased-field` and the position (u32)
//! of the event that records the erasure.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use bytes::{BufMut, Bytes};
use counterfoil_proto::{
    Timestamp,
    event::{Commitment, Event, Prices, Record, event::Kind},
    ledger::{RecordCopy, Refusal},
};
use counterfoil_tlog::{GoalKey, Hash};
use prost::Message;
use rand::{CryptoRng, RngExt};

use crate::{Sender, difference::first_difference, limits, price::price_for, too_large};

const VERSION: u8 = 1;
const ERASED: &[u8; 12] = b"erased-field";

/// Why stored or exported bytes are not a good record with its content.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRecord(pub(crate) String);

/// The bytes that hide a content field in its commitment.
pub type Salt = [u8; 16];

/// An event's content by name, with `None` for a field that is withheld or erased.
pub type Fields = BTreeMap<String, Option<Bytes>>;

/// Gives the content of the event at a position of the goal. It is called only where a rule needs content.
pub type Contents<'a> = &'a dyn Fn(u32) -> Fields;

/// The key of the goal of `event`. The event that retires a goal has that key in place of the id, which is not kept.
pub fn goal_key(event: &Event) -> GoalKey {
    let named = matches!(event.kind, Some(Kind::Retired(_))).then(|| event.goal.parse().ok());
    named.flatten().unwrap_or_else(|| GoalKey::of(&event.goal))
}

/// The content of an event that has not been sealed.
pub fn fields_of(event: &Event) -> Fields {
    let text = event.content.iter().map(|(name, text)| (name.clone(), Some(Bytes::from(text.clone()))));
    text.chain(event.binary_content.iter().map(|(name, data)| (name.clone(), Some(data.clone())))).collect()
}

/// An event that no ledger has received, as a record that only names its content fields, and that content.
pub fn unsealed(mut event: Event) -> (Record, Fields) {
    let fields = fields_of(&event);
    let commitments = fields.keys().map(|name| Commitment { name: name.clone(), ..Commitment::default() }).collect();
    (event.content, event.binary_content) = Default::default();
    (Record { event: Some(event), commitments, ..Record::default() }, fields)
}

/// What the ledger adds to an event.
#[derive(Clone, Debug, Default)]
pub struct Stamp {
    /// When it arrived.
    pub received_time: Timestamp,
    /// Who sent it.
    pub sender: Arc<Sender>,
    /// Whether it came as a request to go ahead.
    pub asked: bool,
    /// The ledger's prices at that time.
    pub prices: Arc<Prices>,
}

/// The commitment to one content field.
pub fn commitment(salt: &[u8; 16], name: &str, value: &[u8]) -> Hash {
    Hash::of(&[b"counterfoil/content/v1\n", salt, &(name.len() as u16).to_be_bytes(), name.as_bytes(), value])
}

/// Appends the record of a [validated](crate::validate) event to `records` and its content to `content`, and returns
/// its leaf hash. After a refusal both are as they were.
pub fn seal(
    event: Event,
    stamp: &Stamp,
    random: &mut impl CryptoRng,
    records: &mut Vec<u8>,
    content: &mut Vec<u8>,
) -> Result<Hash, Refusal> {
    seal_with(event, stamp, random, |_, salt| salt, records, content)
}

/// The same, where `salt` makes each field's salt from its name and a random one.
pub fn seal_with(
    mut event: Event,
    stamp: &Stamp,
    random: &mut impl CryptoRng,
    salt: impl Fn(&str, Salt) -> Salt,
    records: &mut Vec<u8>,
    content: &mut Vec<u8>,
) -> Result<Hash, Refusal> {
    let (record_start, content_start) = (records.len(), content.len());
    let mut commitments = Vec::with_capacity(event.content.len() + event.binary_content.len());
    let mut commit = |name: String, value: &[u8], binary| {
        let salt = salt(&name, random.random());
        content.put_u32(value.len() as u32);
        content.put_slice(&salt);
        content.put_slice(value);
        commitments.push(Commitment { hash: Bytes::copy_from_slice(&commitment(&salt, &name, value).0), name, binary });
    };
    take(&mut event.content).into_iter().for_each(|(name, text)| commit(name, text.as_bytes(), false));
    take(&mut event.binary_content).into_iter().for_each(|(name, data)| commit(name, &data, true));

    let record = Record {
        price: price_for(&stamp.prices, &event),
        event: Some(event),
        nonce: Bytes::copy_from_slice(&random.random::<[u8; 16]>()),
        received_time: Some(stamp.received_time),
        submitter: stamp.sender.name.clone(),
        group: stamp.sender.group.clone(),
        speaks_for: stamp.sender.agents.clone(),
        commitments,
        asked: stamp.asked,
    };
    records.push(VERSION);
    record.encode_raw(records);
    let size = records.len() - record_start;
    if size > limits::RECORD_BYTES {
        records.truncate(record_start);
        content.truncate(content_start);
        return Err(too_large("record", size, "bytes outside of content", limits::RECORD_BYTES));
    }
    Ok(Hash::leaf(&records[record_start..]))
}

/// Decodes a leaf.
pub fn read_record(leaf: &[u8]) -> Result<Record, BadRecord> {
    read_leaf(leaf)
}

/// A [`Record`] with all else skipped, which is most of the work of decoding one.
#[derive(Message)]
struct Commitments {
    #[prost(message, repeated, tag = 5)]
    commitments: Vec<Commitment>,
}

fn read_leaf<M: Message + Default>(leaf: &[u8]) -> Result<M, BadRecord> {
    match leaf.split_first() {
        Some((&VERSION, _)) if leaf.len() > limits::RECORD_BYTES => {
            Err(BadRecord(format!("its record is past the limit of {} bytes", limits::RECORD_BYTES)))
        }
        Some((&VERSION, encoded)) => M::decode(encoded).map_err(|why| BadRecord(format!("its record: {why}"))),
        Some((other, _)) => {
            Err(BadRecord(format!("its record has version {other}, which this release cannot read; use a newer one")))
        }
        None => Err(BadRecord("it has no record".into())),
    }
}

/// An event as [`seal`] wrote it.
#[derive(Clone, Copy, Debug)]
pub struct Sealed<'a> {
    /// The leaf.
    pub record: &'a [u8],
    /// The salts and values.
    pub content: &'a [u8],
}

/// The position of the event that records the erasure of the field with this salt, if it is erased.
pub(crate) fn erased_by(salt: &[u8; 16]) -> Option<u32> {
    Some(u32::from_be_bytes(salt.strip_prefix(ERASED)?.try_into().ok()?))
}

/// A content field's salt and value.
pub type Field<'a> = (&'a [u8; 16], &'a [u8]);

impl<'a> Sealed<'a> {
    /// The field for each of its record's `commitments`.
    pub(crate) fn fields(&self, commitments: &[Commitment]) -> Result<Vec<Field<'a>>, BadRecord> {
        let mut fields = self.salted();
        commitments.iter().map(|_| fields.next().ok_or_else(|| BadRecord("its content is cut short".into()))).collect()
    }

    fn commitments(&self) -> Result<Vec<Commitment>, BadRecord> {
        read_leaf(self.record).map(|Commitments { commitments }| commitments)
    }

    /// Its content by name.
    pub fn content(&self) -> Result<Fields, BadRecord> {
        let commitments = self.commitments()?;
        let field = |(field, (salt, value)): (&Commitment, Field<'_>)| match erased_by(salt) {
            Some(_) => Ok((field.name.clone(), None)),
            None => {
                check_opening(field, salt, value).map(|()| (field.name.clone(), Some(Bytes::copy_from_slice(value))))
            }
        };
        commitments.iter().zip(self.fields(&commitments)?).map(field).collect()
    }

    /// Checks that each of its fields is erased or opens its commitment.
    pub fn check_content(&self) -> Result<(), BadRecord> {
        let commitments = self.commitments()?;
        let fields = commitments.iter().zip(self.fields(&commitments)?);
        fields
            .filter(|(_, (salt, _))| erased_by(salt).is_none())
            .try_for_each(|(field, (salt, value))| check_opening(field, salt, value))
    }

    /// Each field's salt and value, in the order of the record's commitments.
    pub fn salted(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let mut rest = self.content;
        std::iter::from_fn(move || {
            let (length, after_length) = rest.split_first_chunk()?;
            let (salt, after_salt) = after_length.split_first_chunk()?;
            let value;
            (value, rest) = after_salt.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            Some((salt, value))
        })
    }

    /// Its copy for a sender who has sent it again, with `given` as the values of its fields. A field's salt is told only to whoever
    /// has that very value, since it would let others test guesses.
    pub fn copy_for<'g>(&self, mut given: impl Iterator<Item = &'g [u8]>) -> RecordCopy {
        let mut salt = |(salt, value): Field<'_>| match given.next() {
            Some(given) if given == value && erased_by(salt).is_none() => *salt,
            _ => Salt::default(),
        };
        let salts = self.salted().flat_map(&mut salt).collect();
        RecordCopy { record: Bytes::copy_from_slice(self.record), salts, redacted: BTreeMap::new() }
    }

    /// The salt of its content field `name`.
    pub fn salt(&self, name: &str) -> Result<Option<Salt>, BadRecord> {
        let commitments = self.commitments()?;
        let mut fields = commitments.iter().zip(self.fields(&commitments)?);
        Ok(fields.find(|(field, _)| field.name == name).map(|(_, (salt, _))| *salt))
    }

    /// What is to be written over its content once the event at `by` has erased the fields whose names it `takes`.
    pub fn erased(&self, by: u32, takes: impl Fn(&str) -> bool) -> Result<Vec<u8>, BadRecord> {
        let (commitments, mut blank) = (self.commitments()?, Vec::with_capacity(self.content.len()));
        for (field, (salt, value)) in commitments.iter().zip(self.fields(&commitments)?) {
            blank.put_u32(value.len() as u32);
            if takes(&field.name) {
                blank.put_slice(ERASED);
                blank.put_u32(by);
                blank.put_bytes(0, value.len());
            } else {
                blank.put_slice(salt);
                blank.put_slice(value);
            }
        }
        Ok(blank)
    }

    /// The positions of the events that its erased fields name as recording that.
    pub fn erasures(&self) -> Result<Vec<u32>, BadRecord> {
        Ok(self.fields(&self.commitments()?)?.into_iter().filter_map(|(salt, _)| erased_by(salt)).collect())
    }

    /// The first field in which the producer's two events differ. Salts, the ledger's stamp and erased values
    /// do not count. Nor do the differences that `is_same_event` and `is_same_field` pass over.
    pub fn difference(
        &self,
        other: &Self,
        is_same_event: impl Fn(&Event, &Event) -> bool,
        is_same_field: impl Fn(&str, &[u8], &[u8]) -> bool,
    ) -> Result<Option<String>, BadRecord> {
        let (ours, theirs) = (read_record(self.record)?, read_record(other.record)?);
        if !ours.event.as_ref().zip(theirs.event.as_ref()).is_some_and(|(a, b)| is_same_event(a, b)) {
            return Ok(Some(first_difference(&ours.event, &theirs.event)));
        }
        let name = |commitment: &Commitment| (commitment.name.clone(), commitment.binary);
        if !ours.commitments.iter().map(name).eq(theirs.commitments.iter().map(name)) {
            return Ok(Some("the names of its content fields".into()));
        }
        let mut pairs = ours
            .commitments
            .iter()
            .zip(self.fields(&ours.commitments)?.into_iter().zip(other.fields(&theirs.commitments)?));
        Ok(pairs
            .find(|(field, ((salt, a), (_, b)))| erased_by(salt).is_none() && !is_same_field(&field.name, a, b))
            .map(|(field, _)| format!("content.{}", field.name)))
    }
}

pub(crate) fn check_opening(field: &Commitment, salt: &[u8; 16], value: &[u8]) -> Result<(), BadRecord> {
    if field.hash != commitment(salt, &field.name, value).0.as_slice() {
        return Err(bad_field(field, "was changed: it does not match the record's commitment"));
    }
    Ok(())
}

pub(crate) fn bad_field(field: &Commitment, what: &str) -> BadRecord {
    BadRecord(format!("the content field {:?} {what}", field.name))
}
