//! Money by the day on which it was spent.

use std::collections::BTreeMap;

use counterfoil_proto::Timestamp;
use jiff::{ZonedDateTime, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::Amounts;

/// Every zone's days begin on a quarter of an hour.
const QUARTER: i64 = 15 * 60;

/// The zone with this name. The name was checked when its event came, and an empty one is UTC.
pub(crate) fn zone(name: &str) -> TimeZone {
    TimeZone::get(name).unwrap_or(TimeZone::UTC)
}

fn zoned(time: Timestamp, zone: &TimeZone) -> ZonedDateTime {
    jiff::Timestamp::from_second(time.seconds).unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(zone.clone())
}

/// Money spent in each quarter of an hour, from which a day's spend can be had for any zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DailySpend(BTreeMap<i64, Amounts>);

impl DailySpend {
    pub fn add(&mut self, time: Timestamp, money: &Amounts) {
        *self.0.entry(time.seconds.div_euclid(QUARTER)).or_default() += money;
    }

    /// The part from this second on.
    pub fn since(&self, second: i64) -> Self {
        Self(self.0.range(second.div_euclid(QUARTER)..).map(|(quarter, money)| (*quarter, money.clone())).collect())
    }

    /// What is spent on the days of `first` and `last` in `zone`, and in between. What a wrong clock has dated later does not count
    /// before its day.
    pub fn between(&self, first: Timestamp, last: Timestamp, zone: &TimeZone) -> Amounts {
        let (days, mut sum) = (zoned(first, zone).date()..=zoned(last, zone).date(), Amounts::default());
        let day_of = |quarter: i64| zoned(Timestamp { seconds: quarter * QUARTER, nanos: 0 }, zone).date();
        self.0.iter().filter(|(quarter, _)| days.contains(&day_of(**quarter))).for_each(|(_, money)| sum += money);
        sum
    }

    pub fn by_day(&self, zone: &TimeZone) -> BTreeMap<Date, Amounts> {
        let mut days = BTreeMap::<Date, Amounts>::new();
        for (quarter, money) in &self.0 {
            *days.entry(zoned(Timestamp { seconds: quarter * QUARTER, nanos: 0 }, zone).date()).or_default() += money;
        }
        days
    }

    /// Takes `old` out of this sum, and puts `new` in.
    pub fn replace(&mut self, old: &Self, new: &Self) {
        old.0.iter().for_each(|(quarter, money)| *self.0.entry(*quarter).or_default() -= money);
        new.0.iter().for_each(|(quarter, money)| *self.0.entry(*quarter).or_default() += money);
    }

    pub fn amounts_mut(&mut self) -> impl Iterator<Item = &mut Amounts> {
        self.0.values_mut()
    }
}

#[derive(Clone, Default)]
struct Day {
    spent: Amounts,
    /// The most that has ever been.
    peak: Amounts,
}

/// Money spent on each day of one zone.
#[derive(Clone)]
pub(crate) struct Days {
    zone: TimeZone,
    days: BTreeMap<Date, Day>,
}

impl Days {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, days: BTreeMap::new() }
    }

    pub fn add(&mut self, time: Timestamp, money: &Amounts) {
        let day = self.days.entry(zoned(time, &self.zone).date()).or_default();
        day.spent += money;
        day.peak.raise(&day.spent);
    }

    /// What is spent on the days of `first` and `last`, and in between.
    pub fn between(&self, first: Timestamp, last: Timestamp) -> Amounts {
        let ([first, last], mut sum) = ([first, last].map(|time| zoned(time, &self.zone).date()), Amounts::default());
        self.days.range(first..).take_while(|(date, _)| **date <= last).for_each(|(_, day)| sum += &day.spent);
        sum
    }

    /// The most that each day's spend has been.
    pub fn peaks(&self) -> impl Iterator<Item = (Date, &Amounts)> {
        self.days.iter().map(|(date, day)| (*date, &day.peak))
    }
}
