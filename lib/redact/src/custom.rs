//! The operator's own rules: key paths and patterns.
//!
//! Their markers carry a label that follows from the rule's text. A ledger can so tell a marker that its present rules would make
//! again from one that only earlier rules made.

use std::{ops::Range, str::FromStr};

use regex::bytes::Regex;

use crate::{
    marker::{self, Kind},
    scan::{Scan, Secret},
    values::is_space,
    view::is_quote,
    vocabulary::{Class, Values, is_name_byte},
};

/// The most keys in a path.
const PATH_KEYS: usize = 16;
/// The most bytes in a key.
const KEY_BYTES: usize = 128;

/// Why a key path or a pattern cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRule(String);

/// FNV-1a, folded to 16 bits.
fn label(rule: &str) -> Kind {
    let hash = rule.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    Kind::Custom((hash >> 16 ^ hash) as u16)
}

/// Keys with dots between them, such as `customer.ssn`. It applies wherever the innermost keys around a value are these, in any
/// case. `*` stands for any one key, and lists do not count.
#[derive(Clone, Debug)]
pub struct KeyPath {
    keys: Vec<String>,
    pub(crate) kind: Kind,
}

impl FromStr for KeyPath {
    type Err = BadRule;

    fn from_str(path: &str) -> Result<Self, BadRule> {
        let keys: Vec<String> = path.split('.').map(str::to_owned).collect();
        let is_key = |key: &String| {
            (1..=KEY_BYTES).contains(&key.len()) && key.trim() == key && !key.contains(['*', '$', '[', '"', '\'', '\\'])
        };
        if keys.len() > PATH_KEYS || !keys.iter().any(is_key) || !keys.iter().all(|key| is_key(key) || key == "*") {
            return Err(BadRule(format!(
                "write up to {PATH_KEYS} keys with dots between them, such as customer.ssn; * stands for one whole key, and \
                 lists need no step"
            )));
        }
        Ok(Self { keys, kind: label(path) })
    }
}

/// The keys around a place, the outermost first.
#[derive(Default)]
pub(crate) struct Path<'a>(Vec<&'a [u8]>);

impl<'a> Path<'a> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Goes into `key`, which counts as several if it has dots, and gives the class of its value if one of `rules` applies.
    pub fn enter(&mut self, key: &'a [u8], rules: &[KeyPath]) -> Option<Class> {
        let mut kind = None;
        for key in key.split(|byte| *byte == b'.').filter(|_| !rules.is_empty()) {
            self.0.push(key);
            kind = kind.or_else(|| rules.iter().find(|rule| self.ends_with(rule)).map(|rule| rule.kind));
        }
        kind.map(|kind| Class { kind, values: Values::All })
    }

    fn ends_with(&self, rule: &KeyPath) -> bool {
        let mut pairs = rule.keys.iter().rev().zip(self.0.iter().rev());
        rule.keys.len() <= self.len()
            && pairs.all(|(rule, key)| rule == "*" || rule.as_bytes().eq_ignore_ascii_case(key))
    }
}

/// A regular expression. What it matches is removed, or only its group `secret` if it has one.
#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    pub(crate) kind: Kind,
}

impl FromStr for Pattern {
    type Err = BadRule;

    fn from_str(pattern: &str) -> Result<Self, BadRule> {
        let regex = Regex::new(pattern).map_err(|why| {
            // The lines before the last draw the pattern again.
            let why = why.to_string();
            let cause = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
            BadRule(format!("it is not a regular expression: {cause}"))
        })?;
        if regex.is_match(b"") {
            return Err(BadRule("it matches the empty text; write + in place of *".into()));
        }
        Ok(Self { regex, kind: label(pattern) })
    }
}

impl Pattern {
    pub(crate) fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }
}

/// Whether `text`, which lies between two double quotes, is JSON's own syntax and not the inside of a string.
fn is_syntax(text: &[u8]) -> bool {
    text.iter().any(|byte| b",:[]{}".contains(byte))
        && text.iter().all(|byte| byte.is_ascii_digit() || is_space(*byte) || b",:[]{}+-.Etruefalsn".contains(byte))
}

impl Scan<'_> {
    /// Looks for the values under `rules`, in a text that lies under the keys `around`.
    pub fn key_paths(&mut self, rules: &[KeyPath], around: &Path<'_>) {
        let view = self.view;
        let mut path = Path(around.0[around.len().saturating_sub(PATH_KEYS)..].to_vec());
        // For each list or object that is open, its depth among the strings and the length of its path.
        let (mut open, top) = (Vec::<(u8, usize)>::new(), path.len());
        for (at, byte) in view.bytes.iter().enumerate() {
            match byte {
                b'{' | b'[' => open.push((view.depth(at), path.len())),
                b'}' | b']' => drop(open.pop_if(|(depth, _)| *depth == view.depth(at))),
                b'"' => while open.pop_if(|(depth, _)| view.leaves(at, *depth)).is_some() {},
                b':' | b'=' => {
                    let end = view.skip_back(at, 64, is_space);
                    let key = match view.before(end) {
                        quote if is_quote(quote) => view.skip_back(end - 1, KEY_BYTES, |byte| byte != quote)..end - 1,
                        _ => view.skip_back(end, KEY_BYTES, is_name_byte)..end,
                    };
                    let key = if view.byte(key.start) == b'-' {
                        view.skip(key.start, |it| it == b'-').min(key.end)..key.end
                    } else {
                        key
                    };
                    path.truncate(open.last().map_or(top, |(_, length)| *length));
                    if let Some(class) = path.enter(&view.bytes[key.clone()], rules).filter(|_| at >= self.read[1])
                        && marker::at_start(view.rest(key.start.saturating_sub(1))).is_none()
                    {
                        self.after_name(key, class);
                    }
                }
                // The next item of a list lies under the list's key again.
                b',' if open.last().is_some_and(|(depth, _)| *depth == view.depth(at)) => {
                    path.truncate(open.last().map_or(top, |(_, length)| *length));
                }
                _ => (),
            }
        }
    }

    /// Looks for `pattern`. A match is cut at double quotes and at markers, so that it destroys neither.
    pub fn pattern(&mut self, Pattern { regex, kind }: &Pattern) {
        let view = self.view;
        let has_group = regex.capture_names().any(|name| name == Some("secret"));
        let matches: Vec<Range<usize>> = match has_group {
            true => {
                regex.captures_iter(&view.bytes).filter_map(|groups| Some(groups.name("secret")?.range())).collect()
            }
            false => regex.find_iter(&view.bytes).map(|found| found.range()).collect(),
        };
        let quotes = memchr::memchr_iter(b'"', &view.bytes).map(|at| at..at + 1);
        let mut cuts: Vec<_> = quotes.chain(marker::all(&view.bytes).map(|(range, _)| range)).collect();
        cuts.sort_by_key(|cut| cut.start);
        cuts.push(view.bytes.len()..view.bytes.len());

        let (mut matches, mut start) = (&matches[..], 0);
        for cut in cuts {
            let stretch = std::mem::replace(&mut start, cut.end)..cut.start;
            matches = &matches[matches.iter().take_while(|found| found.end <= stretch.start).count()..];
            let inside = matches.iter().take_while(|found| found.start < stretch.end);
            let pieces = inside.map(|found| found.start.max(stretch.start)..found.end.min(stretch.end));
            if is_syntax(&view.bytes[stretch.clone()]) {
                self.literals(stretch.clone(), pieces, *kind);
            } else {
                pieces.for_each(|piece| self.found(piece, *kind));
            }
        }
    }

    /// Takes each number or literal in `syntax` that one of `pieces` touches. It becomes a string.
    fn literals(&mut self, syntax: Range<usize>, pieces: impl Iterator<Item = Range<usize>>, kind: Kind) {
        let (mut pieces, mut at) = (pieces.peekable(), syntax.start);
        for literal in self.view.bytes[syntax].split(|byte| is_space(*byte) || b",:[]{}".contains(byte)) {
            let range = at..at + literal.len();
            while pieces.next_if(|piece| piece.end <= range.start).is_some() {}
            if !range.is_empty() && pieces.peek().is_some_and(|piece| piece.start < range.end) {
                self.secrets.push(Secret { range, kind, quote: Some(b'"') });
            }
            at += literal.len() + 1;
        }
    }
}
