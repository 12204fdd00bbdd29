//! Statements that put a deadline off. That is allowed only to mend a slip, before the first extract.

use counterfoil_proto::{
    Timestamp,
    event::{Event, Incident, event::Kind},
};
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::Deadline;

/// Whether `new` has a later awareness or a longer limit than `old`.
pub fn puts_off(old: &Incident, new: &Incident) -> bool {
    let days = |incident| Deadline::new(incident, &TimeZone::UTC).days;
    new.aware_time > old.aware_time || days(new) > days(old)
}

/// One such statement.
#[derive(Serialize)]
pub struct Correction {
    /// The position of its event in the incident's first goal.
    pub event: u32,
    pub(crate) time: Option<Timestamp>,
    pub(crate) before: Incident,
    pub(crate) after: Incident,
}

/// The corrections of the incident with this `id`, from the `events` of its first goal.
pub fn corrections<'a>(id: &str, events: impl Iterator<Item = &'a Event>) -> Result<Vec<Correction>, String> {
    let (mut last, mut is_issued, mut found) = (None::<&Incident>, false, Vec::new());
    for (event, index) in events.zip(0..) {
        match &event.kind {
            Some(Kind::Issued(issued)) if issued.incident == id => is_issued = true,
            Some(Kind::Incident(after)) if after.id == id => {
                let Some(before) = last.replace(after).filter(|before| puts_off(before, after)) else { continue };
                if is_issued {
                    return Err(format!("event {index} puts the deadline off, after an extract had been issued"));
                }
                found.push(Correction {
                    event: index,
                    time: event.time,
                    before: before.clone(),
                    after: (**after).clone(),
                });
            }
            _ => (),
        }
    }
    Ok(found)
}
