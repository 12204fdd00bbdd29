//! OTLP's JSON as protobuf, a field at a time. No tree of the request is built, since that takes fifty times its size.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use serde::de::IgnoredAny;

use crate::{
    cursor::{Cursor, half_pairs, text},
    error::{BadRequest, malformed},
    lenient::mend_json,
    mend::NOT_UNICODE,
    scalars::{self, last_word, whole},
    writer::{DEEPEST_VALUE, STRING_VALUE, Writer, is_value},
};

/// Names from before OTLP 0.15, and Tempo's, with those of today.
const OLDER_NAMES: [(&str, &str); 8] = [
    ("batches", "resource_spans"),
    ("instrumentationLibrarySpans", "scope_spans"),
    ("instrumentation_library_spans", "scope_spans"),
    ("instrumentationLibraryLogs", "scope_logs"),
    ("instrumentation_library_logs", "scope_logs"),
    ("instrumentationLibrary", "scope"),
    ("instrumentation_library", "scope"),
    ("logs", "log_records"),
];
/// What some writers put in every field of an `AnyValue` but the one that is meant.
const BLANKS: [&str; 5] = ["\"\"", "0", "\"0\"", "0.0", "false"];

type Written = Result<(), BadRequest>;

/// The `request` in `json`, encoded.
pub(crate) fn to_protobuf(json: &[u8], request: &MessageDescriptor) -> Result<Vec<u8>, BadRequest> {
    let json = mend_json(json);
    serde_json::from_str::<IgnoredAny>(&json).map_err(malformed)?;
    let (mut writer, mut cursor) = (Writer::default(), Cursor::new(&json));
    if !cursor.enter(b'{') {
        return Err(malformed("it is not a JSON object"));
    }
    while let Some(field) = next_field(&mut cursor, request) {
        if !matches!(cursor.peek(), b'[' | b'{') {
            return Err(malformed(format!("{}: {:.500} is not a list", field.json_name(), cursor.value())));
        }
        write_field(&mut writer, &mut cursor, &field, 0)?;
    }
    Ok(writer.bytes)
}

fn field_named(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    let renamed = || message.get_field_by_name(OLDER_NAMES.iter().find(|(older, _)| *older == name)?.1);
    message.get_field_by_json_name(name).or_else(|| message.get_field_by_name(name)).or_else(renamed)
}

/// Goes on to the next member that is not null. OTLP tells receivers to ignore fields that they do not know.
fn next_field(cursor: &mut Cursor<'_>, message: &MessageDescriptor) -> Option<FieldDescriptor> {
    loop {
        match field_named(message, &cursor.name()?) {
            Some(field) if cursor.peek() != b'n' => return Some(field),
            _ => _ = cursor.value(),
        }
    }
}

/// Writes the members of the object that `cursor` has entered. As in protobuf, a list that is given twice is joined.
fn write_object(writer: &mut Writer, cursor: &mut Cursor<'_>, message: &MessageDescriptor, depth: usize) -> Written {
    let (mut values, mut is_settled) = (0, false);
    while let Some(field) = next_field(cursor, message) {
        if is_value(message) {
            values += 1;
            if values == 2 {
                writer.note(message.name(), "has more than one value, and the first that is not empty is kept");
            }
            if is_settled {
                cursor.value();
                continue;
            }
            let mut ahead = *cursor;
            is_settled = !matches!(ahead.peek(), b'"' | b'0' | b'f') || !BLANKS.contains(&ahead.value());
        }
        write_field(writer, cursor, &field, depth)?;
    }
    Ok(())
}

fn write_field(writer: &mut Writer, cursor: &mut Cursor<'_>, field: &FieldDescriptor, depth: usize) -> Written {
    if !field.is_list() {
        return write_one(writer, cursor, field, depth);
    }
    if cursor.enter(b'[') {
        while cursor.has_more() {
            write_one(writer, cursor, field, depth)?;
        }
        return Ok(());
    }
    match field.kind() {
        Kind::Message(pair) if pair.name() == "KeyValue" => write_map(writer, cursor, field, &pair, depth),
        _ => write_one(writer, cursor, field, depth),
    }
}

/// Writes attributes that are not given as a list.
fn write_map(
    writer: &mut Writer,
    cursor: &mut Cursor<'_>,
    field: &FieldDescriptor,
    pair: &MessageDescriptor,
    depth: usize,
) -> Written {
    let (Some(key), Some(value), true) = (pair.get_field(1), pair.get_field(2), cursor.enter(b'{')) else {
        cursor.value();
        return writer.give_up(field.parent_message(), "its attributes are not a list");
    };
    writer.note(field.name(), "is not a list, and is read as a map");
    while let Some(name) = cursor.name() {
        writer.message(field, pair, |writer| {
            writer.text(&key, &name)?;
            write_one(writer, cursor, &value, depth + 1)
        })?;
    }
    Ok(())
}

/// Writes a field that is no list, or one item of a list. `depth` is that of the message that has the field.
fn write_one(writer: &mut Writer, cursor: &mut Cursor<'_>, field: &FieldDescriptor, depth: usize) -> Written {
    let Kind::Message(inner) = field.kind() else { return write_scalar(writer, cursor.value(), field) };
    let is_in_value = is_value(field.parent_message());
    if is_in_value && depth > DEEPEST_VALUE {
        writer.delimited(STRING_VALUE, text(cursor.value()).as_bytes());
        writer.note(field.name(), "is nested too deep, and its deepest part is kept as text");
        return Ok(());
    }
    if !(is_value(&inner) && is_bare(*cursor, &inner)) && cursor.enter(b'{') {
        return writer.message(field, &inner, |writer| write_object(writer, cursor, &inner, depth + 1));
    }
    // The one field that matters may stand in the place of its message.
    let only = inner.get_field_by_name("code").or_else(|| inner.get_field_by_name("values"));
    match only.filter(|only| only.is_list() == (cursor.peek() == b'[')) {
        Some(only) => writer.message(field, &inner, |writer| write_field(writer, cursor, &only, depth + 1)),
        None if is_value(&inner) => writer.message(field, &inner, |writer| {
            if let Some(value) = scalars::plain(cursor.value()) {
                value.encode(&mut writer.bytes);
                writer.note(field.name(), "does not state its type, and is read as plain JSON");
            }
            Ok(())
        }),
        None => write_unread(writer, cursor.value(), field),
    }
}

/// Whether the object at `cursor` has members, and none that an `AnyValue` has.
fn is_bare(mut cursor: Cursor<'_>, value: &MessageDescriptor) -> bool {
    if !cursor.enter(b'{') || cursor.peek() == b'}' {
        return false;
    }
    while let Some(name) = cursor.name() {
        if field_named(value, &name).is_some() {
            return false;
        }
        cursor.value();
    }
    true
}

fn write_scalar(writer: &mut Writer, json: &str, field: &FieldDescriptor) -> Written {
    let said = text(json);
    let bits = match field.kind() {
        Kind::String => {
            if !json.starts_with('"') {
                writer.note(field.name(), "is of the wrong type, and is kept as text");
            } else if half_pairs(json).next().is_some() {
                writer.note(field.name(), NOT_UNICODE);
            }
            return writer.text(field, &said);
        }
        Kind::Bytes => match bytes(field, &said).filter(|_| json.starts_with('"')) {
            Some(bytes) => {
                writer.delimited(field.number(), &bytes);
                return Ok(());
            }
            None => None,
        },
        Kind::Bool => said.parse::<bool>().ok().map(u64::from),
        Kind::Double => {
            said.parse().ok().filter(|number: &f64| !number.is_infinite() || said.ends_with('y')).map(f64::to_bits)
        }
        Kind::Enum(constants) => integer::<i32>(&said).or_else(|| constant(&constants, &said)),
        Kind::Int64 => integer::<i64>(&said),
        Kind::Int32 => integer::<i32>(&said),
        // All of OTLP's fields of this type are times.
        Kind::Fixed64 => integer::<u64>(&said).or_else(|| {
            let time = scalars::nanos(&said, 1).or_else(|| scalars::date(&said))?;
            writer.note(field.name(), "is no whole number, and is read as the nearest time");
            Some(time)
        }),
        _ => integer::<u32>(&said),
    };
    let Some(bits) = bits else { return write_unread(writer, json, field) };
    writer.number(field, bits);
    Ok(())
}

/// An attribute's value can take another type. Any other field is done without.
fn write_unread(writer: &mut Writer, json: &str, field: &FieldDescriptor) -> Written {
    if !is_value(field.parent_message()) {
        return writer.leave_out(field);
    }
    let said = text(json);
    let is_number = field.kind() == Kind::Int64 && scalars::decimal(&said).is_some_and(|number| !number.is_integer());
    let (value, what) = match said.parse().ok().filter(|_| is_number) {
        Some(number) => (Value::DoubleValue(number), "is no whole number, and is kept as a double"),
        None if field.kind() == Kind::Int64 => {
            (Value::StringValue(said.into()), "is no 64-bit integer, and is kept as text")
        }
        None => (Value::StringValue(said.into()), "is of the wrong type, and is kept as text"),
    };
    value.encode(&mut writer.bytes);
    writer.note(field.name(), what);
    Ok(())
}

fn bytes(field: &FieldDescriptor, said: &str) -> Option<Vec<u8>> {
    match field.name() {
        // Some write a missing parent as zeros of any length.
        "trace_id" | "span_id" | "parent_span_id" if said.bytes().all(|digit| digit == b'0') => {
            Some(vec![0; said.len() / 2])
        }
        "trace_id" => scalars::id(said, 16),
        "span_id" | "parent_span_id" => scalars::id(said, 8),
        _ => scalars::base64(said),
    }
}

/// The bits of a whole number, if `T` can hold it.
fn integer<T: TryFrom<i128>>(said: &str) -> Option<u64> {
    whole(said).filter(|number| T::try_from(*number).is_ok()).map(|number| number as u64)
}

fn constant(constants: &EnumDescriptor, name: &str) -> Option<u64> {
    let word = last_word(name);
    constants.values().find(|constant| last_word(constant.name()) == word).map(|constant| constant.number() as u64)
}
