//! Saving what can be saved of a protobuf request that does not decode.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::{
    error::{BadRequest, malformed},
    wire::{Wire, take_field},
    writer::{BYTES_VALUE, DEEPEST_VALUE, Writer, is_value},
};

/// The `request` in `bytes`, encoded so that it decodes.
pub(crate) fn mend(bytes: &[u8], request: &MessageDescriptor) -> Result<Vec<u8>, BadRequest> {
    let mut writer = Writer::default();
    copy_message(&mut writer, bytes, request, 0)?;
    Ok(writer.bytes)
}

fn copy_message(
    writer: &mut Writer,
    mut bytes: &[u8],
    message: &MessageDescriptor,
    depth: usize,
) -> Result<(), BadRequest> {
    while !bytes.is_empty() {
        let (number, value) = match take_field(&mut bytes) {
            Ok(field) => field,
            Err(why) if depth == 0 => return Err(malformed(why)),
            Err(_) => return writer.give_up(message, "it is cut short, or is not protobuf"),
        };
        match message.get_field(number) {
            Some(field) if depth == 0 && !matches!(value, Wire::Bytes(_)) => {
                return Err(malformed(format!("{} is of the wrong type", field.name())));
            }
            Some(field) => copy_field(writer, value, &field, depth)?,
            None => (),
        }
    }
    Ok(())
}

fn copy_field(writer: &mut Writer, value: Wire<'_>, field: &FieldDescriptor, depth: usize) -> Result<(), BadRequest> {
    let is_in_value = is_value(field.parent_message());
    match (field.kind(), value) {
        (Kind::Message(_), Wire::Bytes(bytes)) if is_in_value && depth > DEEPEST_VALUE => {
            writer.delimited(BYTES_VALUE, bytes);
            writer.note(field.name(), "is nested too deep, and its deepest part is kept as bytes");
        }
        (Kind::Message(inner), Wire::Bytes(bytes)) => {
            writer.message(field, &inner, |writer| copy_message(writer, bytes, &inner, depth + 1))?;
        }
        (Kind::String, Wire::Bytes(bytes)) => match str::from_utf8(bytes) {
            Ok(text) => writer.text(field, text)?,
            Err(_) => {
                writer.text(field, &lossy(bytes))?;
                writer.note(field.name(), NOT_UNICODE);
            }
        },
        (Kind::Bytes, Wire::Bytes(bytes)) => writer.delimited(field.number(), bytes),
        (_, Wire::Bytes(bytes)) if is_in_value => {
            writer.delimited(BYTES_VALUE, bytes);
            writer.note(field.name(), "is of the wrong type, and is kept as bytes");
        }
        (Kind::Double, Wire::Fixed64(bits)) => writer.number(field, bits),
        (Kind::Message(_) | Kind::String | Kind::Bytes | Kind::Double, _) | (_, Wire::Bytes(_) | Wire::Group) => {
            writer.leave_out(field)?;
        }
        // A whole number is the same in any width.
        (_, Wire::Varint(bits) | Wire::Fixed64(bits)) => writer.number(field, bits),
        (_, Wire::Fixed32(bits)) => writer.number(field, bits.into()),
    }
    Ok(())
}

pub(crate) const NOT_UNICODE: &str = "is not UTF-8, and has U+FFFD in place of what is broken";

/// One U+FFFD stands for a whole run of bad bytes, so the text is at most about twice as long.
fn lossy(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        if !chunk.invalid().is_empty() && !text.ends_with(char::REPLACEMENT_CHARACTER) {
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }
    text
}
