//! How much the record is worth: when it was witnessed, and whether its senders are known.

use counterfoil_record::text::count;

use super::{Block, Cell, Tone, note, row, table, utc};
use crate::facts::{Facts, Stretch};

fn between(from: String, to: String) -> String {
    if from == to { from } else { format!("{from} to {to}") }
}

fn claimed<'a>(stretches: impl Iterator<Item = &'a Stretch> + Clone) -> String {
    between(utc(stretches.clone().map(|it| it.claimed_from).min()), utc(stretches.map(|it| it.claimed_to).max()))
}

/// What the agents' events claim, and what the witnesses show.
pub(super) fn times(facts: &Facts) -> Option<Cell> {
    let (stretches, last) = (&facts.dates.stretches, facts.dates.stretches.last()?);
    let witnessed = match (stretches[0].witnessed_by, last.witnessed_by) {
        (first, Some(last)) if first == Some(last) => format!("A witness first saw them by {} UTC.", utc(first)),
        (first, Some(last)) => {
            format!("A witness saw the first by {} UTC, and all by {} UTC.", utc(first), utc(Some(last)))
        }
        (_, None) => "No witness is shown to have seen them all.".into(),
    };
    let period = claimed(stretches.iter());
    let claim = format!(
        "The events claim to have happened {} {period} UTC.",
        if period.contains(" to ") { "from" } else { "at" }
    );
    Some([Tone::Plain.line(format!("{claim} {witnessed}")), after_awareness(facts)].into_iter().collect())
}

fn after_awareness(facts: &Facts) -> Cell {
    let Some(late) = &facts.dates.after_awareness else { return Cell::default() };
    let which = match (late.events, facts.dates.reported()) {
        (1, _) => format!("Event #{} was", late.first_event),
        (events, all) if events == all => "All of them were".into(),
        (events, _) => format!("{events} of them, from #{} on, were", late.first_event),
    };
    let first = format!("{which} first witnessed after the submitter became aware");
    match late.claiming_earlier {
        0 => Tone::Plain.line(format!("{first}, and none of those claims to be earlier.")),
        earlier => Tone::Alarm.line(format!(
            "{first}. Nothing shows that {} with an earlier time existed before then.",
            count(earlier, "event")
        )),
    }
}

pub(super) fn senders(facts: &Facts) -> Option<Cell> {
    let anyone = "Anyone who could reach it could report in an agent's name";
    match facts.unauthenticated {
        0 => None,
        all if all == facts.dates.reported() => {
            Some(Tone::Alarm.line(format!("The ledger authenticated nobody. {anyone}.")))
        }
        some => {
            Some(Tone::Alarm.line(format!(
                "The ledger did not authenticate the sender of {}. {anyone} then.",
                count(some, "event")
            )))
        }
    }
}

/// The same for an annex, with every stretch of events.
pub(super) fn in_full(facts: &Facts) -> Vec<Block> {
    let late = facts.dates.after_awareness.as_ref().map_or(u32::MAX, |late| late.first_event);
    let line = |stretch: &Stretch| {
        let events = between(format!("#{}", stretch.first_event), format!("#{}", stretch.last_event));
        let seen = Tone::Plain.line(stretch.witnessed_by.map_or("Not witnessed".into(), |time| utc(Some(time))));
        let remark = (stretch.first_event >= late).then(|| Tone::Alarm.line("After awareness"));
        let seen = [seen].into_iter().chain(remark).collect();
        row([Tone::Plain.line(events), Tone::Plain.line(claimed([stretch].into_iter())), seen])
    };
    let columns = &[("Events", 20), ("Claim to have happened (UTC)", 50), ("Witnessed by (UTC)", 30)];
    let why = "Until a witness has seen an event, the ledger's operator could write or change it. The ledger's own events, such as the \
               opening of this incident, are left out here.";
    let dated = (!facts.dates.stretches.is_empty())
        .then(|| [table(columns, facts.dates.stretches.iter().map(line)), note(why)]);
    dated.into_iter().flatten().chain(senders(facts).map(Block::Text)).collect()
}
