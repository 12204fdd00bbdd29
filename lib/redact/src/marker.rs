//! What stands in the place of a secret: `[redacted:KIND]`. It depends on the rule that applied, and never on the secret.

use std::{fmt, ops::Range, sync::LazyLock};

use memchr::memmem::Finder;

const OPENING: &str = "[redacted:";
const CUSTOM: &str = "custom-";

static OPENINGS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(OPENING));

/// What was removed. It is displayed as its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Authorization,
    Cookie,
    Key,
    Password,
    PrivateKey,
    Secret,
    Token,
    /// By the operator's rule with this label.
    Custom(u16),
}

const NAMES: [(Kind, &str); 7] = [
    (Kind::Authorization, "authorization"),
    (Kind::Cookie, "cookie"),
    (Kind::Key, "key"),
    (Kind::Password, "password"),
    (Kind::PrivateKey, "private-key"),
    (Kind::Secret, "secret"),
    (Kind::Token, "token"),
];

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(label) => write!(f, "{OPENING}{CUSTOM}{label:04x}]"),
            _ => write!(f, "{OPENING}{}]", NAMES.iter().find(|(kind, _)| kind == self).map_or("", |(_, name)| name)),
        }
    }
}

/// The length and the kind of the marker with which `text` starts.
pub(crate) fn at_start(text: &[u8]) -> Option<(usize, Kind)> {
    let rest = text.strip_prefix(OPENING.as_bytes())?;
    let name = str::from_utf8(&rest[..rest.iter().take(16).position(|byte| *byte == b']')?]).ok()?;
    let kind = match name.strip_prefix(CUSTOM) {
        Some(label) if label.len() == 4 => Kind::Custom(u16::from_str_radix(label, 16).ok()?),
        _ => NAMES.iter().find(|(_, known)| *known == name)?.0,
    };
    Some((OPENING.len() + name.len() + 1, kind))
}

/// Each marker in `text`, in order.
pub(crate) fn all(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Kind)> {
    OPENINGS
        .find_iter(text)
        .filter_map(|start| at_start(&text[start..]).map(|(size, kind)| (start..start + size, kind)))
}

/// Whether `text` has a marker.
pub fn is_in(text: impl AsRef<[u8]>) -> bool {
    all(text.as_ref()).next().is_some()
}

/// Whether `text` has a marker of an operator's rule. Only such a rule removes a plain word.
pub fn has_custom(text: &str) -> bool {
    all(text.as_bytes()).any(|(_, kind)| matches!(kind, Kind::Custom(_)))
}

/// The text before, between and after the markers in `text`.
pub fn around(text: &str) -> Vec<&str> {
    let (mut parts, mut from) = (Vec::new(), 0);
    for (marker, _) in all(text.as_bytes()) {
        parts.push(&text[from..marker.start]);
        from = marker.end;
    }
    parts.push(&text[from..]);
    parts
}

/// Whether two texts may have been equal before secrets were removed from them. Each is given as its parts [`around`]
/// the markers. If both have markers, only their starts and ends can tell them apart.
pub fn may_match(a: &[&str], b: &[&str]) -> bool {
    match (a, b) {
        ([first, .., last], [start, .., end]) => {
            (first.starts_with(start) || start.starts_with(first)) && (last.ends_with(end) || end.ends_with(last))
        }
        ([first, middle @ .., last], [whole]) | ([whole], [first, middle @ .., last]) => {
            let inside = whole.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
            inside
                .and_then(|inside| middle.iter().try_fold(inside, |rest, part| Some(rest.split_once(part)?.1)))
                .is_some()
        }
        _ => a == b,
    }
}
