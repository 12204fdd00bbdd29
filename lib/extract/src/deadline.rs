//! The outer limit for a report under Article 73, counted so that it is never too late.

use counterfoil_proto::{Timestamp, event::Incident};
use jiff::{SignedDuration, ToSpan, tz::TimeZone};
use serde::Serialize;

/// When the first report on an incident is due at the latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Deadline {
    /// The limit.
    pub due_time: Timestamp,
    /// When the clock started.
    pub aware_time: Timestamp,
    /// How many days it runs.
    pub days: u8,
    /// For what that limit is set, and where.
    pub reason: &'static str,
    /// Whether the Act sets no limit for this classification, and the general one is assumed.
    pub assumed: bool,
    /// Whether a change of the clocks would have moved it into the next day, and it was moved back.
    pub shortened: bool,
}

impl Deadline {
    /// The deadline of `incident`, with days counted in `zone`.
    pub fn new(incident: &Incident, zone: &TimeZone) -> Self {
        let is = |class: &str| incident.classification.iter().any(|given| given == class);
        let assumed = !incident.widespread && incident.classification.iter().all(|given| given == "other");
        let (days, reason) = match () {
            () if is("critical-infrastructure") => {
                (2, "a serious and irreversible disruption of critical infrastructure, under Article 73(3)")
            }
            () if incident.widespread => (2, "a widespread infringement, under Article 73(3)"),
            () if is("death") => (10, "a death, under Article 73(4)"),
            () if assumed => (15, "serious incidents in general, under Article 73(2); for \"other\" it is assumed"),
            () => (15, "harm to health, fundamental rights, property or the environment, under Article 73(2)"),
        };
        let (days, reason, assumed) = match u8::try_from(incident.earlier_days) {
            Ok(earlier) if (1..days).contains(&earlier) => {
                (earlier, "the incident as it was classified earlier; a later report does not extend that", false)
            }
            _ => (days, reason, assumed),
        };
        let aware_time = incident.aware_time.unwrap_or_default();
        let count = || {
            let aware = jiff::Timestamp::new(aware_time.seconds, aware_time.nanos)?;
            let day_after = zone.to_datetime(aware).date().checked_add((i64::from(days) + 1).days())?;
            let midnight = zone.to_timestamp(day_after.at(0, 0, 0, 0))?;
            let by_hours = aware.checked_add(SignedDuration::from_hours(24 * i64::from(days)))?;
            let last_second = midnight.checked_sub(SignedDuration::from_secs(1))?;
            Ok::<_, jiff::Error>(if by_hours < midnight {
                (by_hours.into(), false)
            } else {
                (last_second.into(), true)
            })
        };
        let (due_time, shortened) = count().unwrap_or((aware_time, false));
        Self { due_time, aware_time, days, reason, assumed, shortened }
    }
}
