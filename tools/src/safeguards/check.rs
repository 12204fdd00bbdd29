//! Checking that a record says what was sent. Every event of a signing producer passes through here, so both are read as the bytes
//! that they are, and decoded only where they differ.

use counterfoil_proto::{
    event::{Decided, Event, event::Kind},
    ledger::RecordCopy,
};
use counterfoil_record::{Salt, commitment, first_difference, read_record};
use counterfoil_redact::{Redactor, is_redacted_record};
use counterfoil_tlog::Hash;
use prost::Message;

use super::wire::{Field, fields, next_field, values_of};

/// The numbers of fields in `Event` and in `Record`.
const TEXT_CONTENT: u32 = 9;
const BINARY_CONTENT: u32 = 10;
const EVENT: u32 = 1;
const COMMITMENT: u32 = 5;
const ASKED: u32 = 6;

const UNREADABLE: &str = "its record cannot be read";

/// Why a record cannot be signed for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    /// It is not what was sent.
    #[error("{0}")]
    Differs(String),
    /// The ledger gives no salt for this content field, as it does for a resend after an erasure.
    #[error("the ledger says that it no longer has content.{0} as it was sent, as after an erasure")]
    Withheld(String),
    /// It is the request, but for an earlier time or another approval, as it is when a request is made again.
    #[error("the ledger has it as it was first asked, with another time or approval. Ask with those to sign for it")]
    AskedBefore,
}

impl From<String> for Mismatch {
    fn from(why: String) -> Self {
        Self::Differs(why)
    }
}

impl From<&str> for Mismatch {
    fn from(why: &str) -> Self {
        Self::Differs(why.into())
    }
}

/// Checks `copy` against the encoded event that was `sent`, to `Authorize` if it was `asked`, and gives the record's leaf hash.
pub fn check_copy(sent: &[u8], copy: &RecordCopy, asked: bool) -> Result<Hash, Mismatch> {
    let record = copy.record.strip_prefix(&[1]).and_then(Parts::of_record).ok_or(UNREADABLE)?;
    if record.asked != if asked { &[1][..] } else { &[] } {
        return Err(format!("its record says that it came {} a request", if asked { "without" } else { "as" }).into());
    }
    let [before, content, after] = split_at_content(sent);
    if record.event.strip_prefix(before) != Some(after) {
        check_decoded(sent, &copy.record, record.event.len())?;
    }
    let (mut commitments, mut salts) = (fields(record.commitments), copy.salts.as_chunks::<16>().0.iter());
    for field in fields(content) {
        let (stored, salt) = commitments.next().zip(salts.next()).ok_or("its record lacks a content field")?;
        check_field(field, values_of(stored.value).ok_or(UNREADABLE)?, salt, copy)?;
    }
    if commitments.next().is_some() {
        return Err("its record has a content field that was not sent".into());
    }
    Ok(Hash::leaf(&copy.record))
}

/// The parts of a record that its sender can check.
#[derive(Default)]
struct Parts<'a> {
    event: &'a [u8],
    /// These fields, one after another.
    commitments: &'a [u8],
    asked: &'a [u8],
}

impl<'a> Parts<'a> {
    /// `None` unless the fields come in order and the event comes once. A decoder would merge two, and so read what was not checked.
    fn of_record(record: &'a [u8]) -> Option<Self> {
        let (mut parts, mut rest, mut last, mut start) = (Self::default(), record, 0, 0);
        while !rest.is_empty() {
            let at = record.len() - rest.len();
            let Field { number, value } = next_field(&mut rest)?;
            match number {
                _ if number < last || number == last && matches!(number, EVENT | ASKED) => return None,
                EVENT => parts.event = value,
                COMMITMENT => {
                    start = if last == COMMITMENT { start } else { at };
                    parts.commitments = &record[start..record.len() - rest.len()];
                }
                ASKED => parts.asked = value,
                _ => (),
            }
            last = number;
        }
        Some(parts)
    }
}

/// An event as this client encodes it: the fields before its content, its content, and the fields after that.
fn split_at_content(event: &[u8]) -> [&[u8]; 3] {
    let (mut rest, mut start, mut end) = (event, 0, 0);
    while let Some(Field { number: number @ ..=BINARY_CONTENT, .. }) = next_field(&mut rest) {
        end = event.len() - rest.len();
        start = if number < TEXT_CONTENT { end } else { start };
    }
    [&event[..start], &event[start..end], &event[end..]]
}

/// `stored_bytes` is the size of the event in `leaf`.
fn check_decoded(sent: &[u8], leaf: &[u8], stored_bytes: usize) -> Result<(), String> {
    let mut sent = Event::decode(sent).map_err(|why| why.to_string())?;
    (sent.content, sent.binary_content) = Default::default();
    let record = read_record(leaf).map_err(|why| why.to_string())?;
    // Decoding drops a field that this version does not know, and a later verifier would read.
    let is_all_known = record.event.as_ref().map(Message::encoded_len) == Some(stored_bytes);
    match record.event.unwrap_or_default() {
        _ if !is_all_known => Err("its record has a field that was not sent".into()),
        stored if is_redacted_record(&stored, &sent) => Ok(()),
        stored => Err(format!("its record differs in {}", first_difference(&stored, &sent))),
    }
}

/// Checks one entry of the event's content against the fields of its commitment.
fn check_field(
    sent: Field<'_>,
    [stored_name, hash, stored_is_binary]: [&[u8]; 3],
    salt: &Salt,
    copy: &RecordCopy,
) -> Result<(), Mismatch> {
    let [name, sent_value] = values_of(sent.value).ok_or(UNREADABLE)?;
    let is_binary = if sent.number == BINARY_CONTENT { &[1][..] } else { &[] };
    if (stored_name, stored_is_binary) != (name, is_binary) {
        return Err("its record has other content fields than were sent".into());
    }
    let name = str::from_utf8(name).map_err(|_| UNREADABLE)?;
    let stored_value = match copy.redacted.get(name).filter(|redacted| *redacted != sent_value) {
        Some(redacted) if Redactor::default().is_redacted_field(name, redacted, sent_value) => redacted,
        Some(_) => {
            return Err(
                format!("the ledger changed more than secrets in content.{name}, or has other rules for them").into()
            );
        }
        None => sent_value,
    };
    match commitment(salt, name, stored_value).0 == hash {
        true => Ok(()),
        false if *salt == Salt::default() => Err(Mismatch::Withheld(name.into())),
        false => Err(format!("its record differs in content.{name}").into()),
    }
}

/// Checks that `copy` is the record of the decision that the ledger gave on `request`, and gives its leaf hash.
pub(super) fn check_decision(request: &Event, decided: Option<&Decided>, copy: &RecordCopy) -> Result<Hash, Mismatch> {
    let event = read_record(&copy.record).map_err(|why| why.to_string())?.event.unwrap_or_default();
    let is_about_it = (&event.goal, &event.parent) == (&request.goal, &request.id);
    match &event.kind {
        Some(Kind::Decided(recorded)) if is_about_it && Some(&**recorded) == decided => Ok(Hash::leaf(&copy.record)),
        _ => Err("the ledger has recorded another decision than it gave".into()),
    }
}

/// Checks `copy` against `request`, and gives its leaf hash.
pub(super) fn check_request(request: &Event, copy: &RecordCopy) -> Result<Hash, Mismatch> {
    check_copy(&request.encode_to_vec(), copy, true).or_else(|mismatch| {
        let first = read_record(&copy.record).ok().and_then(|record| record.event);
        let Some(first) = first.filter(|first| first.time <= request.time) else { return Err(mismatch) };
        let mut then = Event { time: first.time, ..request.clone() };
        match (&mut then.kind, first.kind) {
            (Some(Kind::ToolCall(call)), Some(Kind::ToolCall(first))) => call.approval = first.approval,
            (Some(Kind::Handover(handover)), Some(Kind::Handover(first))) => handover.approval = first.approval,
            _ => (),
        }
        check_copy(&then.encode_to_vec(), copy, true).and(Err(Mismatch::AskedBefore))
    })
}

#[cfg(test)]
mod tests {
    use counterfoil_proto::event::{Record, ToolCall};
    use counterfoil_record::{Sealed, Stamp, seal};

    use super::*;

    fn event(arguments: &str) -> Event {
        Event {
            goal: "g".into(),
            id: "pay".into(),
            span: "around".into(),
            content: [("arguments".into(), arguments.into()), ("empty".into(), String::new())].into(),
            binary_content: [("data".into(), vec![0, 255].into())].into(),
            kind: Some(Kind::ToolCall(ToolCall { tool: "bank.debit".into(), ..ToolCall::default() })),
            ..Event::default()
        }
    }

    fn stored(event: &Event) -> RecordCopy {
        let (mut record, mut content) = (Vec::new(), Vec::new());
        seal(event.clone(), &Stamp::default(), &mut rand::rng(), &mut record, &mut content).unwrap();
        let sealed = Sealed { record: &record, content: &content };
        sealed.copy_for(sealed.salted().map(|(_, value)| value))
    }

    #[test]
    fn a_record_passes_only_if_it_reads_as_what_was_sent() {
        let (sent, copy) = (event("{}").encode_to_vec(), stored(&event("{}")));
        assert_eq!(check_copy(&sent, &copy, false), Ok(Hash::leaf(&copy.record)));
        assert!(check_copy(&sent, &copy, true).unwrap_err().to_string().contains("without a request"));

        let record = read_record(&copy.record).unwrap();
        let changes: [fn(&mut Record); 7] = [
            |record| record.asked = true,
            |record| record.event.as_mut().unwrap().agent = "other".into(),
            |record| record.event.as_mut().unwrap().span.clear(),
            |record| drop(record.event.as_mut().unwrap().content.insert("more".into(), "text".into())),
            |record| drop(record.commitments.pop()),
            |record| record.commitments.push(record.commitments[0].clone()),
            |record| record.commitments[2].binary = false,
        ];
        let changed = changes.map(|change| {
            let mut record = record.clone();
            change(&mut record);
            [&[1], &record.encode_to_vec()[..]].concat()
        });
        // A decoder merges a second event into the first, and passes over a field that it does not know.
        let second = Record { event: Some(Event { agent: "other".into(), ..Event::default() }), ..Record::default() };
        let merged = [&copy.record[..], &second.encode_to_vec()].concat();
        let unknown = [&[1, 0x0a, copy.record[2] + 3, 0xf8, 0x07, 1], &copy.record[3..]].concat();
        let cut = copy.record[..copy.record.len() - 1].to_vec();
        for (number, record) in changed.into_iter().chain([merged, unknown, cut, Vec::new()]).enumerate() {
            assert!(
                check_copy(&sent, &RecordCopy { record: record.into(), ..copy.clone() }, false).is_err(),
                "{number}"
            );
        }
    }

    #[test]
    fn only_secrets_may_give_way_to_markers() {
        let sent = event(r#"{"password": "hunter2", "amount": 9000, "to": "eve"}"#).encode_to_vec();
        let passes = |arguments: &str| {
            let redacted = [("arguments".to_owned(), arguments.to_owned().into())].into();
            check_copy(&sent, &RecordCopy { redacted, ..stored(&event(arguments)) }, false).is_ok()
        };
        assert!(passes(r#"{"password": "[redacted:password]", "amount": 9000, "to": "eve"}"#));
        assert!(passes(r#"{"password": "[redacted:password]", "amount": 9000, "to": "[redacted:custom-12ab]"}"#));
        assert!(!passes(r#"{"password": "[redacted:password]", "amount": 90, "to": "eve"}"#));
        assert!(!passes(r#"{"password": "[redacted:password]", "amount": "[redacted:secret]", "to": "eve"}"#));
        assert!(!passes(r#"{"password": "[redacted:password]", "amount": "[redacted:custom-12ab]"}"#));
        assert!(!passes(r#"{"password": "swordfish", "amount": 9000, "to": "[redacted:custom-12ab]"}"#));
    }
}
