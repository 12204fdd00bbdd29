//! Protobuf timestamps, and the other ways in which time is held.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::Duration;

const BILLION: u64 = 1_000_000_000;

/// `google.protobuf.Timestamp`. In JSON it is RFC 3339, written in UTC and read with any offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Timestamp {
    /// Seconds since 1970.
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    /// The fraction of a second, never negative.
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

impl Timestamp {
    /// The latest second that JSON can say, on the last day but one of the year 9999.
    pub const MAX_SECONDS: i64 = 253_402_207_200;

    /// The time `span` later, or the latest that JSON can say.
    pub fn plus(self, span: Duration) -> Self {
        let Self { seconds, nanos } = Self::at(self.total_nanos() + span_nanos(span));
        Self { seconds: seconds.min(Self::MAX_SECONDS), nanos }
    }

    fn total_nanos(self) -> i128 {
        span_nanos(Duration { seconds: self.seconds, nanos: self.nanos })
    }

    fn at(nanos: i128) -> Self {
        let billion = i128::from(BILLION);
        Self { seconds: nanos.div_euclid(billion) as i64, nanos: nanos.rem_euclid(billion) as i32 }
    }
}

/// The length of `span` in nanoseconds.
pub fn span_nanos(span: Duration) -> i128 {
    i128::from(span.seconds) * i128::from(BILLION) + i128::from(span.nanos)
}

/// `span` as protobuf has it, or the longest that it can say.
pub fn from_duration(span: std::time::Duration) -> Duration {
    Duration { seconds: span.as_secs().try_into().unwrap_or(i64::MAX), nanos: span.subsec_nanos() as i32 }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self::at(time.as_nanosecond())
    }
}

/// RFC 3339, in UTC.
impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match jiff::Timestamp::new(self.seconds, self.nanos) {
            Ok(time) => time.fmt(f),
            Err(_) => write!(f, "{} s after 1970", self.seconds),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        jiff::Timestamp::new(self.seconds, self.nanos).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = String::deserialize(deserializer).ok().and_then(|text| text.parse::<jiff::Timestamp>().ok());
        time.map(Self::from)
            .ok_or_else(|| de::Error::custom("must be a time with its offset, such as 2026-12-25T10:00:00Z"))
    }
}

/// The present, in nanoseconds since 1970.
pub fn now_nanos() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// The present.
pub fn now() -> Timestamp {
    from_nanos(now_nanos())
}

/// The timestamp so many nanoseconds after 1970.
pub fn from_nanos(nanos: u64) -> Timestamp {
    Timestamp { seconds: (nanos / BILLION) as i64, nanos: (nanos % BILLION) as i32 }
}

/// Nanoseconds since 1970, or the nearest that 64 bits can say.
pub fn to_nanos(time: &Timestamp) -> u64 {
    time.total_nanos().clamp(0, u64::MAX.into()) as u64
}

/// Reads a length of time such as `30s`, `2m` or `7d`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, &'static str> {
    let duration =
        text.parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = duration.ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or("write a duration with its unit, such as 30s, 5m, 2h or 7d, and months or years as days")
}

/// [`parse_duration`], for one from `least` to `most`.
pub fn duration_between(
    least: &'static str,
    most: &'static str,
) -> impl Fn(&str) -> Result<std::time::Duration, String> + Clone {
    move |text| match parse_duration(text)? {
        given if (parse_duration(least)?..=parse_duration(most)?).contains(&given) => Ok(given),
        _ => Err(format!("it must be from {least} to {most}")),
    }
}

/// Reads a time with its offset, or a date, which means the start of that day in UTC.
pub fn parse_time(text: &str) -> Result<jiff::Timestamp, &'static str> {
    let date = || {
        jiff::civil::Date::strptime("%Y-%m-%d", text)?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .map(|start| start.timestamp())
    };
    text.parse()
        .or_else(|_| date())
        .map_err(|_| "write a time with its offset, as 2026-12-25T10:00:00Z, or a date, as 2026-12-25")
}
