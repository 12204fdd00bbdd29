//! Slips in an incident file that TOML and the form's sorts let through. A file that was stored is read without these checks.

use counterfoil_tlog::CLOCK_SKEW;
use jiff::{Timestamp, ToSpan, fmt::temporal::Pieces};
use toml::Spanned;

use super::{Mistake, Statement};

/// In each pair, the first cannot be later than the second.
const ORDER: [(&str, &str); 8] = [
    ("incident_from", "incident_to"),
    ("incident_from", "detected_at"),
    ("incident_from", "aware_at"),
    ("incident_from", "submitted_at"),
    ("detected_at", "submitted_at"),
    ("aware_at", "submitted_at"),
    ("aware_at", "next_report_at"),
    ("submitted_at", "next_report_at"),
];
/// These have happened when the file is written.
const PAST: [&str; 4] = ["aware_at", "incident_from", "detected_at", "affirmed_at"];

pub(super) const BACKSLASHES: &str = "between double quotes a backslash begins an escape, such as \\n for a new line. Write a \
                                      Windows path between single quotes, as 'C:\\temp\\report.txt'";

/// Whether `written`, a value as it stands in the file, has a Windows path in which TOML has taken a backslash for an escape.
fn has_mangled_path(written: &str) -> bool {
    let is_mangled = |word: &str| {
        let is_path = match word.as_bytes() {
            [drive, b':', b'\\', ..] => drive.is_ascii_alphabetic(),
            [b'\\', b'\\', ..] | [b'.', b'\\', ..] | [b'.', b'.', b'\\', ..] => true,
            _ => false,
        };
        let undoubled = word.replace("\\\\", "/");
        let is_eaten = |rest: &str| matches!(rest.as_bytes(), [b'b' | b'e' | b'f' | b'n' | b'r' | b't', next, ..] if next.is_ascii_alphanumeric());
        // A path whose first backslash is doubled was written by someone who knows of escapes.
        is_path && undoubled.as_bytes().get(1..3) != Some(b":/") && undoubled.split('\\').skip(1).any(is_eaten)
    };
    written.starts_with('"') && written.split([' ', '"', '(', '\n']).any(is_mangled)
}

impl Statement {
    /// The earliest and the latest moment that `key` may mean. A date alone means its whole day.
    fn span(&self, key: &str) -> Option<(Timestamp, Timestamp)> {
        let pieces = Pieces::parse(self.text(key)?).ok()?;
        let zone = pieces.to_numeric_offset().map_or_else(|| self.zone(), jiff::tz::TimeZone::fixed);
        let start = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let end = if pieces.time().is_some() {
            start
        } else {
            start.checked_add(1.day()).ok()?.checked_sub(1.second()).ok()?
        };
        zone.to_ambiguous_timestamp(start).earlier().ok().zip(zone.to_ambiguous_timestamp(end).later().ok())
    }

    /// Each of its times that lies after `now` and cannot, or that contradicts another.
    fn impossible_times(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let limit = now.checked_add(CLOCK_SKEW).unwrap_or(now);
        let future = PAST.into_iter().filter(|key| self.span(key).is_some_and(|(earliest, _)| earliest > limit));
        let is_reversed = |(first, second): &(&str, &str)| {
            self.span(first).zip(self.span(second)).is_some_and(|((earliest, _), (_, latest))| earliest > latest)
        };
        let reversed =
            ORDER.into_iter().filter(is_reversed).map(|(first, then)| (then, format!("{then} is before {first}")));
        future.map(|key| (key, format!("{key} lies in the future"))).chain(reversed).collect()
    }

    /// Reads an incident file that someone has just written, at the time `now`.
    pub fn parse_new(text: &str, now: counterfoil_proto::Timestamp) -> Result<Self, Mistake> {
        let statement = Self::parse(text)?;
        let values: std::collections::BTreeMap<String, Spanned<toml::Value>> = toml::from_str(text).unwrap_or_default();
        let line = |key: &str| values.get(key).map(|value| text[..value.span().start].matches('\n').count() + 1);
        if let Some((key, _)) = values.iter().find(|(_, value)| has_mangled_path(&text[value.span()])) {
            return Err(Mistake { line: line(key), message: format!("{key}: {BACKSLASHES}") });
        }
        // Or a file that is copied for a second incident would replace the first.
        if statement.correction().is_some() && statement.incident().id.is_empty() {
            let message =
                "correction: name the incident that it corrects, as incident = \"ID\", or leave it out".into();
            return Err(Mistake { line: line("correction"), message });
        }
        let impossible = statement.impossible_times(Timestamp::from_second(now.seconds).unwrap_or(Timestamp::MAX));
        let Some((first, _)) = impossible.first() else { return Ok(statement) };
        let all = Vec::from_iter(impossible.iter().map(|(_, why)| why.as_str())).join("; ");
        Err(Mistake { line: line(first), message: all })
    }
}
