//! Walking over the fields of a protobuf message without decoding them.

use prost::encoding::decode_varint;

/// One field of a message.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub number: u32,
    /// Without its key and its length.
    pub value: &'a [u8],
}

/// Nearly every key and length has one byte.
fn varint(rest: &mut &[u8]) -> Option<u64> {
    match **rest {
        [byte @ ..0x80, ref after @ ..] => {
            *rest = after;
            Some(byte.into())
        }
        _ => decode_varint(rest).ok(),
    }
}

/// Takes the first field off `rest`. `None` if there is none, or it is malformed.
pub(super) fn next_field<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    if rest.is_empty() {
        return None;
    }
    let key = varint(rest)?;
    let length = match key & 7 {
        0 => rest.iter().position(|byte| *byte < 0x80)? + 1,
        1 => 8,
        2 => varint(rest)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some(Field { number: (key >> 3).try_into().ok()?, value: rest.split_off(..length)? })
}

/// The fields of `message`, up to the first that is malformed.
pub(super) fn fields(mut message: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || next_field(&mut message))
}

/// The values of the fields 1 to `N`, each empty if it is left out. `None` unless `message` has only those, once each and in order.
pub(super) fn values_of<const N: usize>(mut message: &[u8]) -> Option<[&[u8]; N]> {
    let (mut values, mut last) = ([&[][..]; N], 0);
    while !message.is_empty() {
        let Field { number, value } = next_field(&mut message).filter(|field| field.number > last)?;
        *values.get_mut(number as usize - 1)? = value;
        last = number;
    }
    Some(values)
}
