//! Recognising one event in two copies that were redacted by different rules, or of which one was not redacted.
//!
//! Nothing of a secret is kept, so copies that differ only in a secret are alike. Both are redacted by the present rules and then
//! compared. Only a marker of a rule that is no longer in force stands for text that is not known.

use std::borrow::Cow;

use counterfoil_proto::event::Event;
use memchr::memmem;

use crate::{
    Redactor,
    event::redact_record,
    marker::{self, Kind},
    otlp,
    vocabulary::is_number,
};

/// Whether two events without content are the same, but that secrets were removed from one.
pub fn is_same_record(a: &Event, b: &Event) -> bool {
    if a == b {
        return true;
    }
    let (mut a, mut b) = (a.clone(), b.clone());
    // The records of version 1 do not name the library that reported a model call.
    if let (Some(ours), Some(theirs)) = (&mut a.traced, &mut b.traced)
        && ours.instrumentation.is_empty() != theirs.instrumentation.is_empty()
    {
        ours.instrumentation.clear();
        theirs.instrumentation.clear();
        return is_same_record(&a, &b);
    }
    (redact_record(&mut a) == 0) != (redact_record(&mut b) == 0) && a == b
}

/// Whether `stored` is the event without content that was `sent`, as it is or with its secrets removed.
pub fn is_redacted_record(stored: &Event, sent: &Event) -> bool {
    let mut redacted = sent.clone();
    redact_record(&mut redacted);
    stored == sent || *stored == redacted
}

impl Redactor {
    /// Whether `stored` is the content field `name` that was `sent`, with nothing changed but that markers stand for its secrets.
    /// A marker of an operator's rule may stand for any one value, or any part of a string.
    pub fn is_redacted_field(&self, name: &str, stored: &[u8], sent: &[u8]) -> bool {
        // Otherwise it could have another secret in the place of the sender's.
        self.field(name, stored).is_none() && self.is_same_field(name, stored, sent)
    }

    /// Whether `given` is the content field `name` that was `stored`, apart from the secrets that were removed from either.
    pub fn is_same_field(&self, name: &str, stored: &[u8], given: &[u8]) -> bool {
        if stored == given || !marker::is_in(stored) && !marker::is_in(given) {
            return stored == given;
        }
        let redacted = |value| self.field(name, value).map_or(Cow::Borrowed(value), |changed| changed.bytes.into());
        let (stored, given) = (redacted(stored), redacted(given));
        if name == otlp::FIELD
            && let (Ok((frame, texts)), Ok((other_frame, others))) =
                (otlp::take_apart(&stored), otlp::take_apart(&given))
        {
            return frame == other_frame && texts.iter().zip(&others).all(|(stored, given)| self.fits(stored, given));
        }
        self.fits(&stored, &given)
    }

    fn is_in_force(&self, kind: Kind) -> bool {
        let mut own = self.keys.iter().map(|rule| rule.kind).chain(self.patterns.iter().map(|rule| rule.kind));
        !matches!(kind, Kind::Custom(_)) || own.any(|own| own == kind)
    }

    fn fits(&self, stored: &[u8], given: &[u8]) -> bool {
        let (known, given) = (split(stored, |kind| !self.is_in_force(kind)), split(given, |_| false).concat());
        fills(&known, &given)
    }
}

/// The parts of `text` around the markers that are gaps. All other markers are spelt alike, since rules overlap.
fn split(text: &[u8], is_gap: impl Fn(Kind) -> bool) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut from, any) = (Vec::new(), Vec::new(), 0, Kind::Secret.to_string());
    for (marker, kind) in marker::all(text) {
        part.extend_from_slice(&text[from..marker.start]);
        if is_gap(kind) {
            parts.push(std::mem::take(&mut part));
        } else if !part.ends_with(any.as_bytes()) {
            part.extend_from_slice(any.as_bytes());
        }
        from = marker.end;
    }
    part.extend_from_slice(&text[from..]);
    parts.push(part);
    parts
}

/// The quote, with its backslashes, that ends `before` and starts `after`.
fn quote_around<'a>(before: &[u8], after: &'a [u8]) -> Option<&'a [u8]> {
    let quote = after.get(..=after.iter().take_while(|byte| **byte == b'\\').count())?;
    (matches!(quote, [.., b'"' | b'\'']) && before.ends_with(quote)).then_some(quote)
}

/// The position in `text` of the first `quote` that is escaped at most `level` times.
fn closing(text: &[u8], quote: u8, level: u32) -> Option<usize> {
    let backslashes = |at: usize| text[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
    memchr::memchr_iter(quote, text).find(|at| backslashes(*at).trailing_ones() <= level)
}

/// The length of the string with this `quote`, or of the number, with which `text` starts.
fn value_length(text: &[u8], quote: &[u8]) -> Option<usize> {
    let (mark, backslashes) = quote.split_last()?;
    match text.strip_prefix(quote) {
        Some(inside) => Some(quote.len() + closing(inside, *mark, backslashes.len().trailing_ones())? + 1),
        None => {
            let length = text.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
            is_number(&text[..length]).then_some(length)
        }
    }
}

/// Whether `text` is `parts` with something in each gap. A gap is one value or lies in one string, so it hides no further key.
fn fills(parts: &[Vec<u8>], text: &[u8]) -> bool {
    // A gap that is a whole string takes its quotes with it, since it may have been a number.
    let (mut parts, mut quotes) = (Vec::from_iter(parts.iter().map(Vec::as_slice)), Vec::new());
    for gap in 1..parts.len() {
        let quote = quote_around(parts[gap - 1], parts[gap]);
        let length = quote.map_or(0, <[u8]>::len);
        (parts[gap - 1], parts[gap]) = (&parts[gap - 1][..parts[gap - 1].len() - length], &parts[gap][length..]);
        quotes.push(quote);
    }
    let rest = text.strip_prefix(parts[0]).and_then(|rest| {
        quotes.iter().zip(&parts[1..]).enumerate().try_fold(rest, |rest, (gap, (quote, part))| {
            let length = match quote {
                Some(quote) => value_length(rest, quote)?,
                None if gap + 1 == quotes.len() => rest.len().checked_sub(part.len())?,
                None => memmem::find(rest, part)?,
            };
            let leaves_string = quote.is_none() && closing(&rest[..length], b'"', 0).is_some();
            rest[length..].strip_prefix(*part).filter(|_| !leaves_string)
        })
    });
    rest.is_some_and(<[u8]>::is_empty)
}
