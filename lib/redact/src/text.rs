//! Running the rules over one text, and putting markers in the place of what they find.

use std::borrow::Cow;

use crate::{
    Redactor,
    custom::Path,
    marker::{self, Kind},
    scan::{Scan, Secret},
    triggers::{self, Trigger},
    view::{View, is_quote},
    vocabulary::Class,
};

/// A marker changes the text around it, so the rules run until they find nothing. They get this many rounds with each [`Reach`].
const ROUNDS: usize = 4;
/// Deeper than this, a number's marker gets no quotes, whose backslashes double with each level.
const QUOTED_DEPTH: u8 = 5;

/// How much a marker replaces. It grows only where a text does not come to rest, so the other strings stay as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Secret,
    InnermostString,
    OutermostString,
}

/// A text with markers, and how many were put in.
pub(crate) struct Changed {
    pub bytes: Vec<u8>,
    pub secrets: usize,
}

impl Scan<'_> {
    /// Runs each built-in rule that `applies`.
    fn built_in(&mut self, applies: impl Fn(Trigger) -> bool) {
        for (at, trigger) in triggers::all(&self.view.bytes).into_iter().filter(|(_, trigger)| applies(*trigger)) {
            match trigger {
                Trigger::Name => self.name(at),
                Trigger::Format(format) => self.format(at, format),
                Trigger::Jwt => self.jwt(at),
                Trigger::Bearer => self.bearer(at),
                Trigger::Pem => self.pem(at),
                Trigger::Url => self.url(at),
                Trigger::Dsn => self.dsn(at),
                Trigger::Oracle => self.oracle(at),
                Trigger::Bot => self.bot(at),
                Trigger::Curl | Trigger::Client => self.client(at),
                Trigger::User => self.user(at),
                Trigger::Escape | Trigger::Encoded => (),
            }
        }
    }

    /// The secrets in order, with those that overlap made one, and without those that are markers already.
    fn merged(self, reach: Reach) -> Vec<Secret> {
        let (markers, mut secrets): (Vec<_>, _) =
            (marker::all(&self.view.bytes).map(|it| it.0).collect(), self.secrets);
        let marker_at = |at: usize| markers.get(markers.partition_point(|it| it.end <= at)).filter(|it| it.start <= at);
        secrets.retain_mut(|Secret { range, .. }| {
            let (first, last) = (marker_at(range.start), marker_at(range.end - 1));
            *range = first.map_or(range.start, |it| it.start)..last.map_or(range.end, |it| it.end);
            first != Some(range)
        });
        secrets.sort_by_key(|secret| secret.range.start);
        widen(self.view, &mut secrets, reach);
        secrets.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                (kept.range.end, kept.quote) = (kept.range.end.max(next.range.end), kept.quote.or(next.quote));
                // Without the operator's rule less would go, which only its own marker tells a later ledger.
                kept.kind = if matches!(next.kind, Kind::Custom(_)) { next.kind } else { kept.kind };
            }
            overlaps
        });
        secrets
    }

    /// `raw`, whose view this is, with a marker for each secret.
    fn apply(self, raw: &[u8], reach: Reach) -> Option<Changed> {
        let (view, secrets) = (self.view, Some(self.merged(reach)).filter(|secrets| !secrets.is_empty())?);
        let (mut bytes, mut copied) = (Vec::with_capacity(raw.len()), 0);
        for Secret { range, kind, quote } in &secrets {
            let quote = match (quote, view.depth(range.start)) {
                (Some(b'"'), depth @ ..=QUOTED_DEPTH) => "\\".repeat((1 << depth) - 1) + "\"",
                (Some(b'"') | None, _) => String::new(),
                (Some(quote), _) => char::from(*quote).into(),
            };
            bytes.extend_from_slice(&raw[copied..view.original(range.start)]);
            bytes.extend_from_slice(format!("{quote}{kind}{quote}").as_bytes());
            copied = view.original(range.end);
        }
        bytes.extend_from_slice(&raw[copied..]);
        Some(Changed { bytes, secrets: secrets.len() })
    }
}

/// Widens each of the sorted `secrets` to its `reach`. A number is a whole value already.
fn widen(view: &View, secrets: &mut [Secret], reach: Reach) {
    let is_inside = |at: &usize| match reach {
        Reach::Secret => false,
        Reach::InnermostString => *at < view.bytes.len() && !is_quote(view.byte(*at)),
        Reach::OutermostString => view.depth(*at) > 0 && !view.leaves(*at, 1),
    };
    let mut last = 0..0;
    for Secret { range, .. } in secrets.iter_mut().filter(|it| it.quote.is_none() && reach != Reach::Secret) {
        let start = match range.start < last.end {
            true => last.start,
            false => (last.end..range.start).rev().take_while(is_inside).last().unwrap_or(range.start),
        };
        let end = range.end.max(last.end);
        last = start..end + (end..).take_while(is_inside).count();
        *range = last.clone();
    }
}

/// Whether `id` has a credential that is known by its form. A name such as `password` proves nothing in an id.
pub(crate) fn has_known_form(id: &[u8]) -> bool {
    let view = View::new(id);
    let mut scan = Scan::new(&view);
    scan.built_in(|trigger| {
        !matches!(trigger, Trigger::Name | Trigger::Bearer | Trigger::User | Trigger::Curl | Trigger::Client)
    });
    !scan.merged(Reach::Secret).is_empty()
}

/// A marker in the place of all of `value`, unless it is one. JSON stays JSON.
pub(crate) fn whole(value: &[u8], kind: Kind) -> Option<Changed> {
    let inside = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value);
    let quote = if matches!(value.trim_ascii_start(), [b'{' | b'[' | b'"', ..]) { "\"" } else { "" };
    let is_marker = marker::at_start(inside).is_some_and(|(length, _)| length == inside.len());
    (!is_marker).then(|| Changed { bytes: format!("{quote}{kind}{quote}").into(), secrets: 1 })
}

/// A range never splits a character, so this loses nothing.
pub(crate) fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

impl Redactor {
    /// `text` without its secrets.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let changed = if self.is_off { None } else { self.scan(text.as_bytes(), &Path::default()) };
        changed.map_or(text.into(), |changed| into_text(changed.bytes).into())
    }

    /// Redacts a `value` that lies under the keys `around`, which give it this `class`. `None` if it has no secret.
    pub(crate) fn value(&self, value: &[u8], class: Option<Class>, around: &Path<'_>) -> Option<Changed> {
        let class_of = |value: &[u8]| class.filter(|class| class.holds(value));
        if let Some(class) = class_of(value) {
            return whole(value, class.kind);
        }
        let changed = self.scan(value, around)?;
        // What is left must pass too, or a second ledger would take more.
        class_of(&changed.bytes).and_then(|class| whole(&changed.bytes, class.kind)).or(Some(changed))
    }

    /// The same for a text that no name makes a secret as a whole.
    pub(crate) fn scan(&self, raw: &[u8], around: &Path<'_>) -> Option<Changed> {
        let mut changed = self.round(raw, around, Reach::Secret)?;
        let reaches = [Reach::Secret, Reach::InnermostString, Reach::OutermostString];
        for reach in reaches.into_iter().flat_map(|reach| [reach; ROUNDS]) {
            let Some(again) = self.round(&changed.bytes, around, reach) else { return Some(changed) };
            changed = Changed { secrets: changed.secrets + again.secrets, ..again };
        }
        whole(raw, Kind::Secret)
    }

    fn round(&self, raw: &[u8], around: &Path<'_>, reach: Reach) -> Option<Changed> {
        let is_suspect = triggers::is_suspect(raw);
        let may_match = |pattern: &crate::Pattern| raw.contains(&b'\\') || pattern.is_match(raw);
        let has_keys = !self.keys.is_empty() && memchr::memchr2(b':', b'=', raw).is_some();
        if !is_suspect && !has_keys && !self.patterns.iter().any(may_match) {
            return None;
        }
        let view = View::new(raw);
        let mut scan = Scan { reads_names: self.reads_names, ..Scan::new(&view) };
        if is_suspect {
            scan.built_in(|_| true);
        }
        if has_keys {
            scan.key_paths(&self.keys, around);
        }
        self.patterns.iter().for_each(|pattern| scan.pattern(pattern));
        scan.apply(raw, reach)
    }
}
