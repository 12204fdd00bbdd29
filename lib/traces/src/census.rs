//! Counting what an OTLP request holds before it is decoded. An empty span takes two bytes on the wire and hundreds in
//! memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

use crate::error::{BadRequest, malformed};

/// Spans, events, links, lists, and the attributes and the items of lists that are short.
const MAX_MESSAGES: usize = 1_000_000;
/// Spans, or log records.
const MAX_ITEMS: usize = 100_000;
/// prost refuses anything deeper.
pub(crate) const MAX_DEPTH: usize = 100;
/// An attribute takes 64 bytes of memory beside its texts. From this size on, the request's own size bounds that.
const ATTRIBUTE_BYTES: usize = 12;
/// The same for a value in a list, which takes 32. This is the size of a double, of which an embedding has thousands.
const VALUE_BYTES: usize = 9;

#[derive(Default)]
pub(crate) struct Census {
    messages: usize,
    items: usize,
}

impl Census {
    /// Counts a `message` of `size` bytes, which is the value of `field`.
    pub fn count_message(
        &mut self,
        field: &FieldDescriptor,
        message: &MessageDescriptor,
        size: usize,
    ) -> Result<(), BadRequest> {
        let noun = match message.name() {
            "KeyValue" if size >= ATTRIBUTE_BYTES => return Ok(()),
            // A value that is in no list is a part of what has it.
            "AnyValue" if size >= VALUE_BYTES || field.cardinality() != Cardinality::Repeated => return Ok(()),
            "Span" => "spans",
            "LogRecord" => "log records",
            _ => return self.count_item(),
        };
        self.items += 1;
        if self.items > MAX_ITEMS { Err(BadRequest::TooLarge(MAX_ITEMS, noun)) } else { self.count_item() }
    }

    /// Counts an item of a list that is no message.
    pub fn count_item(&mut self) -> Result<(), BadRequest> {
        self.messages += 1;
        if self.messages > MAX_MESSAGES { Err(BadRequest::TooLarge(MAX_MESSAGES, "protobuf messages")) } else { Ok(()) }
    }

    /// Counts all within the `message` that is encoded in `bytes`.
    pub fn count_encoded(
        &mut self,
        mut bytes: &[u8],
        message: &MessageDescriptor,
        depth: usize,
    ) -> Result<(), BadRequest> {
        if depth > MAX_DEPTH {
            return Err(malformed(format!("it has more than {MAX_DEPTH} levels of nesting")));
        }
        // Once one attribute has shown which field they are, the others need no look at the schema.
        let mut attributes = None;
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            let before = bytes;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map_err(malformed)?;
            if wire_type != WireType::LengthDelimited {
                continue;
            }
            let mut value = &before[..before.len() - bytes.len()];
            prost::decode_length_delimiter(&mut value).map_err(malformed)?;
            if attributes == Some(number) && value.len() >= ATTRIBUTE_BYTES && is_flat_attribute(value) {
                continue;
            }
            let Some(field) = message.get_field(number) else { continue };
            if let Kind::Message(inner) = field.kind() {
                self.count_message(&field, &inner, value.len())?;
                let is_attribute = inner.name() == "KeyValue";
                attributes = is_attribute.then_some(number);
                if !(is_attribute && is_flat_attribute(value)) {
                    self.count_encoded(value, &inner, depth + 1)?;
                }
            } else if field.is_list() {
                self.count_item()?;
            }
        }
        Ok(())
    }
}

/// Takes a field with this `tag` and a length off `bytes`.
fn take<'a>(bytes: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    *bytes = bytes.strip_prefix(&[tag])?;
    let length = prost::decode_length_delimiter(&mut *bytes).ok()?;
    bytes.split_off(..length)
}

/// Whether a `KeyValue` is a key with one text or one whole number, as most are. Then there is nothing in it to count.
fn is_flat_attribute(mut attribute: &[u8]) -> bool {
    let value = take(&mut attribute, 0x0a).and_then(|_| take(&mut attribute, 0x12));
    value.filter(|_| attribute.is_empty()).is_some_and(|mut value| match value.split_first() {
        Some((0x18, mut number)) => decode_varint(&mut number).is_ok() && number.is_empty(),
        _ => take(&mut value, 0x0a).is_some() && value.is_empty(),
    })
}
