//! Money as people write it: `0.192 EUR`.

use std::{fmt, str::FromStr};

use crate::event::Money;

const MILLION: i64 = 1_000_000;

/// With at least two decimals, and as many as it takes.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:06}", self.micros % MILLION);
        write!(f, "{}.{:0<2} {}", self.micros / MILLION, fraction.trim_end_matches('0'), self.currency)
    }
}

impl FromStr for Money {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let [amount, currency] = text.split_whitespace().collect::<Vec<_>>()[..] else { return None };
            let (units, fraction) = amount.split_once('.').unwrap_or((amount, ""));
            let is_plain = !units.is_empty() && fraction.len() <= 6;
            let micros: u64 = format!("{units}{fraction:0<6}").parse().ok().filter(|_| is_plain)?;
            Some(Self { micros: micros.try_into().ok()?, currency: currency.to_owned() })
        };
        read().ok_or("write money as \"12.50 EUR\", with a point and at most six decimals")
    }
}
