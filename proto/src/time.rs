//! Protobuf timestamps from and to the other ways in which time is held.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::Timestamp;

const BILLION: u64 = 1_000_000_000;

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
    (i128::from(time.seconds) * i128::from(BILLION) + i128::from(time.nanos)).clamp(0, u64::MAX.into()) as u64
}
