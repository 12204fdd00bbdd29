//! An entry: a record with a readable copy and its content. Making one, and checking that all of it lies under the hash.

use bytes::Bytes;
use counterfoil_proto::event::{Absence, Commitment, Content, Entry, Event, Record, content::Value};
use counterfoil_tlog::Hash;
use prost::Message;

use crate::{BadRecord, Sealed, commitment, difference::first_difference, read_record, record::Field};

/// The entry of event `index`. With no `content`, every field is marked as withheld.
pub fn entry(index: u32, leaf: &[u8], content: Option<&[u8]>) -> Result<Entry, BadRecord> {
    let record = read_record(leaf)?;
    let content = match content {
        Some(content) => {
            let fields = Sealed { record: leaf, content }.fields(&record)?;
            record
                .commitments
                .iter()
                .zip(fields)
                .map(|(field, opening)| disclose(field, opening))
                .collect::<Result<_, _>>()?
        }
        None => record.commitments.iter().map(withhold).collect(),
    };
    Ok(Entry {
        index: Some(index),
        event: record.event,
        received_time: record.received_time,
        submitter: record.submitter,
        content,
        record: Bytes::copy_from_slice(leaf),
        leaf_hash: Bytes::copy_from_slice(&Hash::leaf(leaf).0),
    })
}

fn disclose(field: &Commitment, (salt, value): Field<'_>) -> Result<Content, BadRecord> {
    check_opening(field, salt, value)?;
    let value = if field.binary {
        Value::Data(Bytes::copy_from_slice(value))
    } else {
        Value::Text(String::from_utf8(value.to_vec()).map_err(|_| bad_field(field, "is not text"))?)
    };
    Ok(Content { name: field.name.clone(), value: Some(value), salt: Bytes::copy_from_slice(salt) })
}

fn withhold(field: &Commitment) -> Content {
    Content { name: field.name.clone(), value: Some(Value::Absent(Absence::Withheld.into())), salt: Bytes::new() }
}

/// An entry whose every part has been found to follow from its record.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CheckedEntry {
    /// The position that it claims. Only a proof can confirm that.
    pub index: u32,
    /// The hash of its record.
    pub leaf: Hash,
    /// The event, read from the record.
    pub event: Event,
    /// How many content fields it gives.
    pub disclosed: usize,
    /// How many it leaves out.
    pub withheld: usize,
    /// Whether the record has fields that this version does not know. Its readable copy was then not checked.
    pub is_newer: bool,
}

/// Checks an entry, given as JSON.
pub fn check_entry(json: &str) -> Result<CheckedEntry, BadRecord> {
    let (entry, unreadable) = match serde_json::from_str::<Entry>(json) {
        Ok(entry) => (entry, None),
        // A later version's readable copy has fields that this one cannot parse. The record says whether that is so.
        Err(why) => {
            let why = BadRecord(format!("it is not an entry as `counterfoil events` prints them: {why}"));
            (without_readable_copy(json).ok_or_else(|| why.clone())?, Some(why))
        }
    };
    let record = read_record(&entry.record)?;
    let leaf = Hash::leaf(&entry.record);
    if entry.leaf_hash != leaf.0.as_slice() {
        return Err(BadRecord("its record does not make its leaf_hash: one of them was edited".into()));
    }
    let is_newer = 1 + record.encoded_len() != entry.record.len()
        || record.event.as_ref().is_some_and(|event| unreadable.is_some() && serde_json::to_value(event).is_err());
    let edited = |field: &str| Err(BadRecord(format!("{field} was edited: it is not what the record says")));
    if !is_newer {
        unreadable.map_or(Ok(()), Err)?;
        if entry.event != record.event {
            return edited(format!("event.{}", first_difference(&entry.event, &record.event)).trim_end_matches('.'));
        }
    }
    if entry.received_time != record.received_time {
        return edited("received_time");
    }
    if entry.submitter != record.submitter {
        return edited("submitter");
    }
    let disclosed = check_content(&record, &entry.content)?;
    Ok(CheckedEntry {
        index: entry.index.ok_or_else(|| BadRecord("it has no index".into()))?,
        leaf,
        disclosed,
        withheld: entry.content.len() - disclosed,
        event: record.event.unwrap_or_default(),
        is_newer,
    })
}

fn without_readable_copy(json: &str) -> Option<Entry> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(json).ok()?;
    fields.remove("event");
    serde_json::from_value(fields.into()).ok()
}

/// Returns how many fields are disclosed.
fn check_content(record: &Record, content: &[Content]) -> Result<usize, BadRecord> {
    if !record.commitments.iter().map(|field| &field.name).eq(content.iter().map(|given| &given.name)) {
        return Err(BadRecord("its content fields are not those that the record names".into()));
    }
    let mut disclosed = 0;
    for (field, given) in record.commitments.iter().zip(content).filter(|(field, given)| **given != withhold(field)) {
        let value = match &given.value {
            Some(Value::Text(text)) if !field.binary => text.as_bytes(),
            Some(Value::Data(data)) if field.binary => data,
            _ => return Err(bad_field(field, "is neither given in its own form nor marked as withheld")),
        };
        check_opening(
            field,
            given.salt[..].try_into().map_err(|_| bad_field(field, "has no salt of 16 bytes"))?,
            value,
        )?;
        disclosed += 1;
    }
    Ok(disclosed)
}

fn check_opening(field: &Commitment, salt: &[u8; 16], value: &[u8]) -> Result<(), BadRecord> {
    if field.hash != commitment(salt, &field.name, value).0.as_slice() {
        return Err(bad_field(field, "was changed: it does not match the record's commitment"));
    }
    Ok(())
}

fn bad_field(field: &Commitment, what: &str) -> BadRecord {
    BadRecord(format!("the content field {:?} {what}", field.name))
}
