//! Bounds on arguments: whether a value keeps one, and whether one is as tight as another.

use std::{collections::HashSet, fmt};

use bigdecimal::BigDecimal;
use counterfoil_proto::event::{Bound, Range, bound::Limit};
use counterfoil_record::limits;
use counterfoil_redact::{marker, may_be_number};
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::any;

fn number(text: &str) -> Option<BigDecimal> {
    Some(text).filter(|text| (1..=limits::NUMBER_BYTES).contains(&text.len()))?.parse().ok()
}

fn is_in(range: &Range, text: &str) -> bool {
    number(text).is_some_and(|value| {
        number(&range.min).is_none_or(|min| min <= value) && number(&range.max).is_none_or(|max| value <= max)
    })
}

/// The values of a limit that lists them.
fn listed(limit: &Limit) -> &[String] {
    match limit {
        Limit::OneOf(names) => &names.items,
        Limit::Exact(value) => std::slice::from_ref(value),
        Limit::Range(_) => &[],
    }
}

/// Whether every value that keeps `child` also keeps `parent`.
pub(super) fn is_as_tight(child: &Bound, parent: &Bound) -> bool {
    let (Some(inner), Some(outer), true) = (&child.limit, &parent.limit, child.argument == parent.argument) else {
        return false;
    };
    match (inner, outer) {
        (Limit::Range(inner), Limit::Range(outer)) => {
            let keeps =
                |end: &str, outer_end: &str| if end.is_empty() { outer_end.is_empty() } else { is_in(outer, end) };
            keeps(&inner.min, &outer.min) && keeps(&inner.max, &outer.max)
        }
        (Limit::Range(_), _) => false,
        (_, Limit::Range(outer)) => listed(inner).iter().all(|value| is_in(outer, value)),
        _ => {
            let permitted: HashSet<&String> = listed(outer).iter().collect();
            listed(inner).iter().all(|value| permitted.contains(value))
        }
    }
}

/// A JSON object with its values as they were written, so that no number is rounded and no repeated key is hidden.
#[derive(Default)]
pub(crate) struct Arguments<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Visitor<'a> for Arguments<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl<'a> Arguments<'a> {
    /// `None` unless `json` is one JSON object.
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        let mut reader = serde_json::Deserializer::from_slice(json);
        reader.deserialize_map(Self::default()).ok().filter(|_| reader.end().is_ok())
    }

    pub fn keys(self) -> HashSet<String> {
        self.0.into_iter().map(|(name, _)| name).collect()
    }

    /// Every value that a tool might take for the argument at `path`.
    fn values(&self, path: &str) -> Vec<&'a RawValue> {
        let mut found = Vec::new();
        for (name, value) in &self.0 {
            match path.strip_prefix(name.as_str()) {
                Some("") => found.push(*value),
                Some(rest) => {
                    let inner =
                        rest.strip_prefix('.').and_then(|rest| Some((rest, Self::parse(value.get().as_bytes())?)));
                    found.extend(inner.into_iter().flat_map(|(rest, inner)| inner.values(rest)));
                }
                None => (),
            }
        }
        found
    }

    /// Whether the argument that `bound` is about is there.
    pub fn has(&self, bound: &Bound) -> bool {
        !self.values(&bound.argument).is_empty()
    }

    /// Whether the argument is there and satisfies `bound`. One that is given twice must do so both times. `None` if that depends
    /// on a secret that was removed.
    pub fn satisfy(&self, bound: &Bound) -> Option<bool> {
        let values = self.values(&bound.argument);
        // A key that was removed may have been this argument.
        let may_be_hidden = self.has_removed_key(&bound.argument);
        let is_missing = Some(values.is_empty()).filter(|_| !may_be_hidden);
        any(values.iter().map(|value| keeps(value, bound).map(|keeps| !keeps)).chain([is_missing]))
            .map(|breaks| !breaks)
    }

    /// Whether a marker stands in a key that may have led to the argument at `path`.
    fn has_removed_key(&self, path: &str) -> bool {
        self.0.iter().any(|(name, value)| {
            let mut steps = path.match_indices('.').map(|(at, _)| &path[..at]).chain([path]);
            let inner =
                || Some((path.strip_prefix(name.as_str())?.strip_prefix('.')?, Self::parse(value.get().as_bytes())?));
            // A built-in rule leaves a plain name as it is, so its marker can only hide a name that lost a secret too.
            let may_hide = |step: &str| {
                (marker::has_custom(name) || marker::is_in(step))
                    && marker::may_match(&marker::around(name), &marker::around(step))
            };
            marker::is_in(name) && steps.any(may_hide)
                || inner().is_some_and(|(rest, inner)| inner.has_removed_key(rest))
        })
    }
}

fn keeps(value: &RawValue, bound: &Bound) -> Option<bool> {
    let (text, is_string) = match serde_json::from_str::<String>(value.get()) {
        Ok(text) => (text, true),
        Err(_) => (value.get().to_owned(), false),
    };
    let is_redacted = marker::is_in(&text);
    match &bound.limit {
        Some(Limit::Range(range)) => {
            (!is_redacted || !may_be_number(&bound.argument, &text)).then(|| is_in(range, &text))
        }
        Some(limit) => {
            // 12.5 is the number "12.50", and the text "007" is not the text "7".
            let (numeric, parts) = (number(&text).filter(|_| !is_string), marker::around(&text));
            any(listed(limit).iter().map(|one| match is_redacted || marker::is_in(one) {
                true => (!marker::may_match(&parts, &marker::around(one))).then_some(false),
                false => Some(*one == text || numeric.is_some() && number(one) == numeric),
            }))
        }
        None => Some(false),
    }
}
