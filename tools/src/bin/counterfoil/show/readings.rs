//! The receipt, the undo plan and what was in flight, for a terminal.

use std::{
    collections::BTreeSet,
    io::{Result, Write},
};

use counterfoil_proto::{
    event::Outcome,
    ledger::{Amount, Change, Charge, Flight, Reaction, Reference, charge},
};
use counterfoil_views::{Caption, amount, price_in_words, reaction, reversal_heading, work_in_flight};

use crate::output::{money, plain, table, word};

/// Deeper lines are not indented further.
const INDENTED_DEPTH: u32 = 24;

fn position(event: Option<&Reference>) -> String {
    event.map(|event| format!("#{}", event.index)).unwrap_or_default()
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

pub fn receipt(out: &mut impl Write, lines: &[Charge]) -> Result<()> {
    let cost = |cost: &Option<Amount>| or_dash(amount(cost.as_ref()));
    let row = |line: &Charge| {
        let work = match &line.work {
            Some(charge::Work::Agent(agent)) if line.depth > 0 => format!("→ {agent}"),
            Some(charge::Work::Agent(name) | charge::Work::Tool(name)) => name.clone(),
            None => String::new(),
        };
        let notes = [line.unbilled.then_some("unbilled"), (!line.settled).then_some("not settled")];
        [
            position(line.event.as_ref()),
            format!("{}{work}", "  ".repeat(line.depth.min(INDENTED_DEPTH) as usize)),
            cost(&line.own),
            cost(&line.downstream),
            cost(&line.total),
            money(line.reserved.as_slice()),
            money(line.released.as_slice()),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    table(out, ["", "WORK", "OWN", "DOWNSTREAM", "TOTAL", "RESERVED", "RELEASED", ""], lines.iter().map(row))?;
    let prices = lines.iter().flat_map(|line| &line.prices).map(|it| (&it.model, it.version, price_in_words(it)));
    for (at, (model, version, price)) in prices.collect::<BTreeSet<_>>().into_iter().enumerate() {
        let heading = if at == 0 { "\nTokens were counted at these prices:\n" } else { "" };
        writeln!(out, "{heading}  {}", plain(&format!("{model}: {price} (version {version})")))?;
    }
    match lines.first().map_or(&[][..], |top| &top.outstanding) {
        [] => writeln!(out, "\nNo reservation remains."),
        outstanding => writeln!(out, "\nStill reserved: {}.", plain(&money(outstanding))),
    }
}

pub fn undo_plan(out: &mut impl Write, changes: &[Change]) -> Result<()> {
    if changes.is_empty() {
        return writeln!(out, "No call changed anything.");
    }
    for (sort, gap) in
        changes.chunk_by(|a, b| a.reversal == b.reversal).zip([""].into_iter().chain(std::iter::repeat("\n")))
    {
        writeln!(out, "{gap}{}:", reversal_heading(sort[0].reversal()))?;
        for change in sort {
            if let Some(unknown) = Caption::of_gap(change) {
                writeln!(out, "  {} {}", position(change.event.as_ref()), plain(&unknown))?;
                continue;
            }
            let outcome = match change.outcome() {
                Outcome::Ok | Outcome::Unspecified => String::new(),
                outcome => format!(" ({})", word(outcome)),
            };
            let remedy = match (&change.reversed_by, change.reversal_tool.as_str()) {
                (Some(by), _) => format!(": undone in #{}", by.index),
                (None, "") => String::new(),
                (None, tool) => format!(": call {tool}"),
            };
            let line =
                format!("{} {} by {}{outcome}{remedy}", position(change.event.as_ref()), change.tool, change.agent);
            writeln!(out, "  {}", plain(&line))?;
        }
    }
    Ok(())
}

pub fn in_flight(out: &mut impl Write, work: &[Flight]) -> Result<()> {
    if work.is_empty() {
        return writeln!(out, "Nothing was in flight.");
    }
    let row = |flight: &Flight| {
        let state = match flight.reaction {
            Some(_) => reaction(flight.reaction(), flight.reported_late),
            None if flight.running => "still running",
            None => "has ended since",
        };
        let late =
            if flight.reported_late && flight.reaction() != Reaction::Confirmed { "; reported late" } else { "" };
        // Only a person's word ends work that has reported no end.
        let is_settled = !flight.running && flight.event.as_ref().is_some_and(|event| event.end_time.is_none());
        let state = format!("{state}{late}{}", if is_settled { "; settled" } else { "" });
        [position(flight.event.as_ref()), flight.agent.clone(), work_in_flight(flight), state]
    };
    table(out, ["", "AGENT", "WORK", "STATE"], work.iter().map(row))
}
