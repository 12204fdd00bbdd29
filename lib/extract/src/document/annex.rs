//! One goal's annex.

use std::collections::BTreeSet;

use counterfoil_proto::ledger::{Change, Flight, Reaction, Reference, Reversal, flight::Work, node::Kind};
use counterfoil_record::text::count;
use counterfoil_views::{Caption, ceiling_in_words, meaning, scope_in_words};

use super::{
    Block, Cell, Part, Row, Source, Tone, clip, findings, labelled, more, note, picture, row, signatures, standing,
    table, text, utc,
};
use crate::facts::{ChainOfAuthority, Facts, Moment, Shown};

/// A list has so many rows, and says how many more `report.json` has.
const ROWS: usize = 25;

/// `names_events` says whether the submitter names any, in whichever goal.
pub(super) fn parts(facts: &Facts, number: usize, source: Source, names_events: bool) -> Vec<Part> {
    let [erased, withheld] =
        findings::stated(facts).map(|sort| sort.map(|(title, blocks)| (title, Source::StatedByLedger, blocks)));
    let sections = [
        Some(("Who handed what to whom", source, tree(facts, names_events))),
        Some(("Chain of authority", source, chains(facts))),
        Some(("Timeline", source, timeline(facts))),
        Some(("Findings", source, findings::proven(facts))),
        erased,
        withheld,
        Some((
            "Approvals",
            source,
            moments(facts, &facts.approvals, "The record has no approval, and no request for one."),
        )),
        Some(("The stop, and what was in flight", source, stop(facts))),
        Some(("What would have to be undone", source, undo(facts))),
        facts.signatures.as_ref().map(|found| ("Who signed the events", source, signatures::in_full(found))),
        Some(("Witnesses and evidence", source, witnesses(facts))),
    ];
    let part = |((title, source, blocks), at): ((&str, Source, Vec<Block>), usize)| Part {
        starts_page: at == 1,
        ..Part::new(format!("Annex {number}.{at}  {title}"), Some(source), blocks)
    };
    sections.into_iter().flatten().zip(1..).map(part).collect()
}

fn position(event: Option<&Reference>) -> Cell {
    Tone::Plain.line(event.map(|event| format!("#{}", event.index)).unwrap_or_default())
}

fn broken(names: &[String]) -> Cell {
    if names.is_empty() {
        Cell::default()
    } else {
        Tone::Alarm.line(names.iter().map(|name| meaning(name)).collect::<Vec<_>>().join("; "))
    }
}

fn other_names(names: &[String]) -> Cell {
    names.iter().map(|names| Tone::Quiet.line(format!("With the {}", clip(names, 400)))).collect()
}

fn tree(facts: &Facts, names_events: bool) -> Vec<Block> {
    let marked = match (names_events, facts.incident_events.is_empty()) {
        (false, _) => "The submitter names no single event, so the whole goal is the incident's branch, and is shaded.",
        (true, true) => "The events that the submitter names lie in another goal.",
        (true, false) => {
            "The submitter says where it went wrong. That event has a heavy frame, and its branch is shaded."
        }
    };
    vec![
        labelled([("Goal", Tone::Plain.line(&facts.goal))]),
        note(format!("Each box lies under the agent that began it. {marked}")),
        Block::Picture(picture::strips(facts)),
    ]
}

pub(super) fn content(fields: &[Shown]) -> Cell {
    let line = |Shown { name, state, text, bytes }: &Shown| match (text, bytes) {
        (Some(text), Some(bytes)) if text.len() < *bytes => {
            Tone::Plain.line(format!("{name:.40}: {text}… (the evidence has all)"))
        }
        (Some(text), _) => Tone::Plain.line(format!("{name:.40}: {text}")),
        (None, Some(bytes)) => Tone::Quiet.line(format!("{name:.40}: {bytes} bytes of data, in the evidence")),
        (None, None) => Tone::Quiet.line(format!("{name:.40}: {state}")),
    };
    fields.iter().map(line).collect()
}

fn chain(facts: &Facts, chain: &ChainOfAuthority) -> Block {
    let mut rows = Vec::new();
    for (hop, before) in chain.hops.iter().zip([None].into_iter().chain(chain.hops.iter().map(Some))) {
        let skipped = before.map_or(0, |before| hop.level - before.level - 1);
        rows.extend((skipped > 0).then(|| {
            row([Cell::default(), Tone::Quiet.line(format!("{} more", count(skipped, "handover"))), Cell::default()])
        }));
        let (to, from) =
            (clip(&hop.to.name, 80), hop.from.as_ref().or(chain.person.as_ref()).map(|name| clip(name, 80)));
        let who = match from {
            Some(person) if hop.from.is_none() => format!("The person {person} gave the goal to {to}"),
            Some(agent) if agent.is_empty() => format!("{to} was given work"),
            Some(agent) if hop.is_inferred => format!("{agent} handed work to {to}, as inferred from names and times"),
            Some(agent) => format!("{agent} handed work to {to}"),
            None if to.is_empty() => "The record names no agent here, and no person above".into(),
            None => format!("{to} began the work. The record names no person who gave it"),
        };
        let about = [("Version", &hop.to.version), ("Model", &hop.to.model_digest), ("Identity", &hop.to.workload)];
        let about = about.into_iter().filter(|(_, value)| !value.is_empty());
        let about = about.map(|(label, value)| Tone::Quiet.line(format!("{label} {}", clip(value, 100))));
        let in_words = |limits: Vec<(&str, String)>| match &limits[..] {
            [] => Tone::Plain.line("No limits"),
            all => {
                all.iter().map(|(label, limit)| Tone::Plain.line(format!("{label}: {}", clip(limit, 400)))).collect()
            }
        };
        let scope = match &hop.scope {
            None => Tone::Alarm.line("No scope is recorded"),
            Some(scope) => in_words(scope_in_words(scope)),
        };
        let ceilings = hop.ceilings.iter().flat_map(|ceiling| {
            let heading = format!("Beside that, the operator's ceiling for {}", clip(&ceiling.agent, 80));
            [Tone::Strong.line(heading), in_words(ceiling_in_words(ceiling))]
        });
        let scope = [scope].into_iter().chain(ceilings).collect();
        let what = [Tone::Strong.line(who), Tone::Quiet.line(utc(hop.time))].into_iter().chain(about);
        let event = Tone::Plain.line(hop.event.map(|index| format!("#{index}")).unwrap_or_default());
        rows.push(row([event, what.chain([broken(&hop.findings), content(&hop.content)]).collect(), scope]));
    }
    rows.extend(chain.end.iter().map(|end| {
        let what = [
            Tone::Strong.line(&end.what),
            other_names(&end.other_names),
            Tone::Quiet.line(utc(end.time)),
            broken(&end.findings),
            content(&end.content),
        ];
        let cells = [
            Tone::Plain.line(format!("#{}", end.event)),
            what.into_iter().collect(),
            Tone::Quiet.line("As in the row above"),
        ];
        Row { is_marked: facts.incident_events.contains(&end.event), ..row(cells) }
    }));
    table(&[("Event", 10), ("What was done (UTC)", 52), ("Scope in force from here on", 38)], rows)
}

fn chains(facts: &Facts) -> Vec<Block> {
    let guessed = match facts.chains.first().and_then(|chain| chain.end.as_ref()) {
        _ if !facts.incident_events.is_empty() => None,
        Some(_) => Some("No event is named, so this follows the first calls that broke a rule or failed."),
        None => {
            Some("No event is named, and no call broke a rule or failed, so this shows the first agent's authority.")
        }
    };
    let each = facts.chains.iter().flat_map(|one| {
        let heading =
            one.end.as_ref().filter(|_| facts.chains.len() > 1).map(|end| format!("Down to event #{}", end.event));
        heading.map(Block::Heading).into_iter().chain([chain(facts, one)])
    });
    let rest = facts.incident_events.len().checked_sub(facts.chains.len()).filter(|rest| *rest > 0);
    let rest = rest.map(|rest| note(format!("The timeline has the other {} that are named.", count(rest, "event"))));
    guessed.map(note).into_iter().chain(each).chain(rest).collect()
}

fn moment_rows(facts: &Facts, moments: &[Moment]) -> Block {
    let line = |moment: &Moment| {
        let reason = moment.reason.iter().map(|reason| Tone::Quiet.line(format!("Reason: {reason}")));
        let what = [Tone::Plain.line(&moment.what), other_names(&moment.other_names), broken(&moment.findings)]
            .into_iter()
            .chain(reason)
            .collect();
        let cells = [Tone::Plain.line(format!("#{}", moment.event)), Tone::Plain.line(utc(moment.time)), what];
        Row { is_marked: facts.incident_events.contains(&moment.event), ..row(cells) }
    };
    table(&[("Event", 10), ("Time (UTC)", 23), ("What was reported", 67)], moments.iter().map(line))
}

fn moments(facts: &Facts, moments: &[Moment], none: &str) -> Vec<Block> {
    let shown = &moments[..moments.len().min(ROWS)];
    let list = if moments.is_empty() { text(none) } else { moment_rows(facts, shown) };
    [list].into_iter().chain(more(moments.len(), shown.len())).collect()
}

fn timeline(facts: &Facts) -> Vec<Block> {
    let which = match facts.timeline.len() {
        all if all == facts.events => "Every event of the goal.".into(),
        some => format!(
            "{some} of the goal's {} events: the handovers, calls and other events that are notable or nearest to the incident. The evidence has all.",
            facts.events
        ),
    };
    vec![
        note(format!("{which} Each time is by the clock of the system that reported it.")),
        moment_rows(facts, &facts.timeline),
    ]
}

fn stop(facts: &Facts) -> Vec<Block> {
    let stoppers = match facts.tree.first().and_then(|root| root.kind.as_ref()) {
        Some(Kind::Branch(root)) => root.stoppers.as_ref().map(|names| clip(&names.items.join(", "), 400)),
        _ => None,
    };
    let could = stoppers.map_or("The record names nobody who could stop the goal.".into(), |names| {
        format!("Named as able to stop it: {names}.")
    });
    let line = |flight: &Flight| {
        let what = match &flight.work {
            Some(Work::Tool(tool)) => format!("its call to {tool:.80}"),
            Some(Work::Step(step)) => format!("its step {step:.80}"),
            Some(Work::Message(to)) => format!("its message to {to:.80}"),
            None => "its work as a whole".into(),
        };
        let ended = utc(flight.event.as_ref().and_then(|event| event.end_time));
        let state = match flight.reaction() {
            Reaction::Confirmed if flight.reported_late => {
                Tone::Alarm.line(format!("Claims to have ended at {ended}, and was reported too late to show that"))
            }
            Reaction::Confirmed => Tone::Plain.line(format!("Confirmed its end, at {ended}")),
            Reaction::Awaited => Tone::Plain.line("Had not confirmed yet"),
            Reaction::Unanswered => Tone::Alarm.line("Has not confirmed its end"),
            Reaction::Overdue => Tone::Alarm.line("Ended only after the grace period"),
            Reaction::Defied => Tone::Alarm.line("Began after the stop"),
            Reaction::Late => Tone::Plain.line("Reported after the stop, as having ended before it"),
            Reaction::Unspecified => Tone::Plain.line("Not stopped, and no end is reported"),
        };
        row([position(flight.event.as_ref()), Tone::Plain.line(format!("{:.80}: {what}", flight.agent)), state])
    };
    let mut work: Vec<&Flight> = facts.in_flight.iter().collect();
    work.sort_by_key(|flight| {
        (flight.reaction.is_none(), flight.reaction() == Reaction::Confirmed && !flight.reported_late)
    });
    let list = match work.len() {
        0 => text("No work was in flight."),
        _ => table(
            &[("Event", 10), ("Work in flight", 46), ("What became of it (UTC)", 44)],
            work.iter().take(ROWS).copied().map(line),
        ),
    };
    let stops = moments(facts, &facts.stops, "Nobody stopped the goal or any branch.");
    [text(could)].into_iter().chain(stops).chain([list]).chain(more(work.len(), ROWS)).collect()
}

fn undo(facts: &Facts) -> Vec<Block> {
    if facts.undo_plan.is_empty() {
        return vec![text("No call is reported to have changed anything.")];
    }
    let (gaps, calls): (Vec<&Change>, Vec<&Change>) = facts.undo_plan.iter().partition(|change| change.gap.is_some());
    let mut blocks = if calls.is_empty() { Vec::new() } else { changes(facts, &calls) };
    if !gaps.is_empty() {
        let line = |gap: &&Change| Some(row([position(gap.event.as_ref()), Tone::Alarm.line(Caption::of_gap(gap)?)]));
        blocks.push(table(&[("Event", 10), ("What is not known", 90)], gaps.iter().take(ROWS).filter_map(line)));
        blocks.extend(more(gaps.len(), ROWS));
    }
    blocks
}

fn changes(facts: &Facts, changes: &[&Change]) -> Vec<Block> {
    let line = |change: &Change| {
        let remedy = match (change.reversal(), &change.reversed_by) {
            (_, Some(by)) => Tone::Plain.line(format!("Already undone, in #{}", by.index)),
            (Reversal::Possible, _) => Tone::Strong.line(format!("Undo it with {:.80}", change.reversal_tool)),
            (Reversal::Impossible, _) => Tone::Alarm.line("No way to undo it is recorded"),
            _ => Tone::Quiet.line("May have changed something"),
        };
        row([
            position(change.event.as_ref()),
            Tone::Plain.line(match change.agent.as_str() {
                "" => format!("{:.80}", change.tool),
                agent => format!("{:.80}, by {agent:.80}", change.tool),
            }),
            remedy,
        ])
    };
    let some = changes.chunk_by(|a, b| a.reversal == b.reversal).flat_map(|sort| {
        let (inside, outside): (Vec<_>, Vec<_>) =
            (0..sort.len()).partition(|at| facts.is_inside(sort[*at].event.as_ref()));
        let chosen: BTreeSet<usize> = inside.into_iter().chain(outside).take(ROWS / 2).collect();
        chosen.into_iter().map(|at| sort[at])
    });
    let shown: Vec<Row> = some.map(line).collect();
    let more = more(changes.len(), shown.len());
    [table(&[("Event", 10), ("Call, newest first", 46), ("Remedy", 44)], shown)].into_iter().chain(more).collect()
}

fn witnesses(facts: &Facts) -> Vec<Block> {
    let line = |signed: &crate::facts::Cosignature| {
        let (time, last) = (utc(Some(signed.time)), facts.events.saturating_sub(1));
        let what = match signed.of {
            "first_event" => format!("Had seen event #0 by {time}"),
            "last_event" => format!("Had seen every event up to #{last} by {time}"),
            _ => format!("Had seen no later event at {time}, so nothing was cut off"),
        };
        row([Tone::Plain.line(clip(&signed.witness, 100)), Tone::Plain.line(what)])
    };
    let signed = match facts.witnesses.len() {
        0 => Block::Alert("No witness has signed any of this record.".into()),
        _ => table(&[("Witness", 36), ("What it signed (UTC)", 64)], facts.witnesses.iter().map(line)),
    };
    let (file, events, content) = (&facts.evidence, count(facts.events, "event"), &facts.content);
    let evidence = format!(
        "The file {file} has all {events}. Of their content fields, such as tasks, inputs and results, it discloses {}, \
         withholds {}, and shows {} to have been erased.",
        content.disclosed, content.withheld, content.erased
    );
    let unchecked =
        "These are the signatures that the file carries. Only the check on the last page shows which are genuine.";
    let signed = [signed].into_iter().chain((!facts.witnesses.is_empty()).then(|| note(unchecked)));
    [text(evidence)].into_iter().chain(standing::in_full(facts)).chain(signed).collect()
}
