//! The pieces that the line-based formats share.

use base64::prelude::*;

use crate::Error;

/// Reads an unsigned number as C2SP writes them: ASCII digits, with no sign and no leading zero.
pub fn parse_decimal(what: &'static str, text: &str) -> Result<u64, Error> {
    let canonical = text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    let number = text.parse().ok().filter(|_| canonical);
    number.ok_or_else(|| Error::malformed(what, format!("{} is not a plain decimal number", excerpt(text))))
}

pub(crate) fn decode_base64(what: &'static str, text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD.decode(text).map_err(|_| Error::malformed(what, format!("{} is not base64", excerpt(text))))
}

/// Refuses signed text that an editor or a mail program has rewritten, and says how. It is never repaired: the
/// signature is over the bytes as they were.
pub(crate) fn check_untouched(what: &'static str, text: &str) -> Result<(), Error> {
    let why = if text.is_empty() {
        "it is empty"
    } else if text.starts_with('\u{feff}') {
        "a byte order mark was put in front of it; signed text must be kept byte for byte, so get it again"
    } else if text.contains('\r') {
        "its line ends were changed to CR LF or CR; signed text must be kept byte for byte, so get it again"
    } else if text.chars().any(|c| c < ' ' && c != '\n') {
        "it holds a control character"
    } else if !text.ends_with('\n') {
        "its last line has no line end; it was cut short, or its final newline was removed"
    } else {
        return Ok(());
    };
    Err(Error::malformed(what, why))
}

/// Cuts a header of lines, each with its newline, from the note that follows the first empty line.
pub(crate) fn split_header<'a>(what: &'static str, text: &'a str) -> Result<(&'a str, &'a str), Error> {
    let at = text.find("\n\n").ok_or_else(|| Error::malformed(what, "no empty line comes before the checkpoint"))?;
    Ok((&text[..=at], &text[at + 2..]))
}

/// Takes the first line off `lines` if it starts with `prefix`, and returns the rest of that line.
pub(crate) fn take_line<'a>(lines: &mut &'a str, prefix: &str) -> Option<&'a str> {
    let (line, rest) = lines.strip_prefix(prefix)?.split_once('\n')?;
    *lines = rest;
    Some(line)
}

/// Someone else's text, quoted and short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((at, _)) => format!("{:?}…", &text[..at]),
        None => format!("{text:?}"),
    }
}
