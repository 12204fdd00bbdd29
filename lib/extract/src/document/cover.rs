//! The first page, and the form's sections.

use std::collections::BTreeSet;

use counterfoil_proto::{
    Duration, Timestamp,
    event::Incident,
    ledger::{Finding, Verdict, node::Kind},
};
use counterfoil_record::text::count;
use counterfoil_views::meaning;

use super::{
    Block, Cell, Part, Source, Tone, clip, formatted, labelled, note, row, signatures, standing, table, text, utc,
};
use crate::{
    Correction,
    facts::Facts,
    incident::{
        Answer,
        form::{FORM, Field, Need, REPORT_TYPES, Sort, fields, wording},
    },
    report::Report,
};

pub(super) const PROVISIONAL: &str = "PROVISIONAL. No witness could be reached when this extract was made, so its \
    record rests on the word of the ledger's operator alone. Ask for a witnessed extract to follow.";

pub(super) fn parts(report: &Report, source: Source) -> Vec<Part> {
    vec![
        Part::new("This report", None, identity(report)),
        Part::new("What happened, and the deadline", Some(Source::Stated), deadline(report)),
        Part::new("What the record shows", Some(source), report.goals.iter().zip(1..).flat_map(summary).collect()),
        Part::new("How to read it", None, guide()),
        Part::new("The form", Some(Source::Stated), form(report)),
    ]
}

fn local(report: &Report, time: Timestamp) -> String {
    formatted(time, &report.heading.stated.zone(), "%Y-%m-%d %H:%M (UTC%:z)").replace("+00:00", "")
}

fn identity(report: &Report) -> Vec<Block> {
    let heading = &report.heading;
    let earlier = report.earlier.iter().map(|earlier| {
        let (kind, mark) =
            (wording(REPORT_TYPES, &earlier.report_type), if earlier.provisional { ", provisional" } else { "" });
        let line = format!("No. {}, {kind}{mark}, issued {} UTC", earlier.number, utc(earlier.time));
        Cell::from_iter([Tone::Plain.line(line), Tone::Quiet.line(format!("Fingerprint {:.32}", earlier.fingerprint))])
    });
    let earlier = match report.earlier.len() {
        0 if heading.stated.is_first() => None,
        0 => Some(Tone::Alarm.line("None was issued from this ledger")),
        _ => Some(earlier.collect()),
    };
    let missing = match report.missing.len() {
        0 => Tone::Plain.line("Nothing"),
        fields => Tone::Alarm.line(format!("{}, marked in the form", count(fields, "field"))),
    };
    let kind = wording(REPORT_TYPES, heading.stated.report_type());
    let named = |key: &str| {
        heading
            .stated
            .text(key)
            .map_or(Tone::Alarm.line("Still missing"), |it| Tone::Strong.line(clip(&it.replace('\n', ", "), 200)))
    };
    let version =
        heading.stated.text("software_version").map(|it| Tone::Quiet.line(format!("Version {}", clip(it, 80))));
    let rows = [
        ("Provider", Some(named("provider"))),
        ("AI system", Some([named("system_name")].into_iter().chain(version).collect())),
        ("Report", Some(Tone::Strong.line(format!("{kind}, no. {} on {}", heading.number, heading.incident)))),
        ("Issued", Some(Tone::Plain.line(format!("{}, by the ledger {}", local(report, heading.time), report.ledger)))),
        ("Earlier reports", earlier),
        ("Still missing", Some(missing)),
    ];
    let alert = heading.provisional.then(|| Block::Alert(PROVISIONAL.into()));
    alert.into_iter().chain([labelled(rows.into_iter().filter_map(|(label, cell)| Some((label, cell?))))]).collect()
}

fn deadline(report: &Report) -> Vec<Block> {
    let (deadline, stated) = (&report.deadline, &report.heading.stated);
    let after = |hours: i64| local(report, deadline.aware_time.plus(Duration { seconds: hours * 3600, nanos: 0 }));
    let due = Tone::Strong.line(format!("{}, by the cautious count", local(report, deadline.due_time)));
    let why = [
        Some(format!("A report is due at once, and within {} days for {}.", deadline.days, deadline.reason)),
        Some(format!(
            "This count runs from awareness at {}, in days of 24 hours, with weekends and holidays.",
            local(report, deadline.aware_time)
        )),
        (stated.incident().aware_time != Some(deadline.aware_time))
            .then(|| "An earlier statement gave that time, and the clock does not restart.".into()),
        deadline.shortened.then(|| "The clocks change meanwhile, so it ends with that local day.".into()),
        Some("The law's own count can end later (Regulation 1182/71, Article 3).".into()),
    ];
    let beside =
        format!("Where they apply: NIS2 early warning by {}; NIS2 and GDPR notifications by {}.", after(24), after(72));
    let corrected = (!report.corrections.is_empty()).then(|| ("Corrected", corrections(report)));
    let rows = [
        ("What went wrong", Tone::Plain.lines(&clip(stated.text("description").unwrap_or_default(), 400))),
        (
            "Classification",
            fields().filter(|field| field.key == "classification").map(|field| answer(report, field)).collect(),
        ),
        ("First report due", due),
        ("Why", Tone::Plain.line(why.into_iter().flatten().collect::<Vec<_>>().join(" "))),
        ("Other clocks", Tone::Plain.line(beside)),
    ];
    vec![labelled(rows.into_iter().chain(corrected))]
}

fn corrections(report: &Report) -> Cell {
    let stated = |incident: &Incident| {
        let widespread = if incident.widespread { ", widespread" } else { "" };
        let aware = local(report, incident.aware_time.unwrap_or_default());
        format!("{}{widespread}, aware at {aware}", incident.classification.join(", "))
    };
    let lines = |(Correction { time, before, after, .. }, reason): (&Correction, &String)| {
        let when = local(report, time.unwrap_or_default());
        let what = format!("At {when}, from “{}” to “{}”.", stated(before), stated(after));
        [Tone::Plain.line(what), Tone::Plain.lines(&format!("Reason: {reason}"))]
    };
    report.corrections.iter().zip(&report.heading.correction_reasons).flat_map(lines).collect()
}

fn summary((facts, number): (&Facts, usize)) -> Vec<Block> {
    let size = format!("{} and {}", count(facts.events, "event"), count(facts.score.handovers, "handover"));
    let place = facts.chains.first().and_then(|chain| {
        let names = chain
            .person
            .iter()
            .chain(chain.hops.iter().map(|hop| &hop.to.name))
            .filter(|name| !name.is_empty())
            .map(|name| clip(name, 40));
        let end = chain.end.as_ref()?;
        let gap = if chain.hops.last()?.level as usize >= chain.hops.len() { " (shortened)" } else { "" };
        let path = Tone::Quiet.line(format!("{}{gap}", names.collect::<Vec<_>>().join(" → ")));
        Some(Cell::from_iter([Tone::Plain.line(format!("{} (#{})", end.what, end.event)), path]))
    });
    let broken = facts
        .score
        .broken
        .iter()
        .map(|(rule, times)| Tone::Alarm.line(format!("{} ({})", meaning(rule), count(*times, "time"))));
    let rules = match (facts.findings.len(), facts.stated_findings.len(), facts.unknown.len()) {
        (0, 0, 0) => Tone::Plain.line("None"),
        (0, 0, _) => Tone::Plain.line("None that the evidence shows; some rules cannot be judged"),
        (0, stated, _) => {
            Tone::Alarm.line(format!("{}, stated by the ledger and not proven", count(stated, "finding")))
        }
        _ => broken.collect(),
    };
    let label = if facts.incident_events.is_empty() { "First sign of trouble" } else { "The event named" };
    let rows = [
        ("Goal", Some(Tone::Plain.line(format!("{}: {size}. See annex {number}.", facts.goal)))),
        (label, place),
        ("Findings", Some(rules)),
        ("Stated, and not proven", (!facts.stated_findings.is_empty()).then(|| stated(facts))),
        ("The stop", Some(stop(facts))),
        ("When", standing::times(facts)),
        ("Who reported it", standing::senders(facts)),
        ("Who signed it", facts.signatures.as_ref().map(signatures::summary)),
    ];
    vec![labelled(rows.into_iter().filter_map(|(label, cell)| Some((label, cell?))))]
}

fn stated(facts: &Facts) -> Cell {
    let sorts = [(facts.on_erased_content(), "was erased"), (facts.on_withheld_content(), "is withheld here")];
    let line = |(findings, fate): (&[Finding], &str)| {
        let rules: BTreeSet<&str> = findings.iter().map(|finding| meaning(&finding.rule)).collect();
        let (number, rules) = (count(findings.len(), "finding"), clip(&Vec::from_iter(rules).join("; "), 200));
        Tone::Alarm.line(format!("{number} on content that {fate}: {rules}"))
    };
    sorts.into_iter().filter(|(findings, _)| !findings.is_empty()).map(line).collect()
}

/// The first stop at the ledger, or else the first that is claimed, and how the stops went.
fn stop(facts: &Facts) -> Cell {
    let given = facts.tree.iter().filter(|node| matches!(node.kind, Some(Kind::Stopped(_))));
    let given = given.filter_map(|node| Some(node.event.as_ref()?.index)).min();
    let Some(stop) = facts.stops.iter().find(|stop| given.is_none_or(|given| stop.event == given)) else {
        return Tone::Plain.line("Nobody stopped it");
    };
    let remark = match given {
        None => Some("Nobody stopped it at the ledger"),
        Some(given) => facts.closing.filter(|close| *close < given).map(|_| "The goal had closed before that"),
    };
    let outcome = facts.score.stop.and_then(|_| match facts.score.stop() {
        Verdict::Pass => None,
        Verdict::Fail => Some("Not all work ended within the grace period"),
        _ => Some("It is not known whether all work ended within the grace period"),
    });
    let lines = [Tone::Plain.line(format!("{} (#{})", stop.what, stop.event))].into_iter();
    lines.chain(remark.map(|it| Tone::Plain.line(it))).chain(outcome.map(|it| Tone::Alarm.line(it))).collect()
}

fn guide() -> Vec<Block> {
    vec![
        text(
            "A person gives a goal to an AI agent, which may hand parts of it to other agents and call tools. Each gets a scope, \
             which says what it may do. A ledger records all this as numbered events, such as #4. A witness, which should be \
             independent of the submitter, signs a fingerprint of the record as it grows, so a later change would be found.",
        ),
        text(
            "Proven means that this is in the record, and that nobody has changed, added or removed a report since the witness \
             saw it. It does not mean that each report was true, that it was made at the time which it claims, or that everything \
             was reported. The last page says how to check it, in a browser and with nothing to install.",
        ),
        note("Counterfoil prepared this. It gives no legal advice, and does not decide whether a report is owed."),
    ]
}

fn answer(report: &Report, field: &Field) -> Cell {
    let stated = &report.heading.stated;
    match (stated.get(field.key), field.sort) {
        (None, _) if field.key == "report_type" => Tone::Plain.line(wording(REPORT_TYPES, stated.report_type())),
        (None, _) if stated.is_missing(field) => Tone::Alarm.line("Still missing"),
        (None, _) if field.need == Need::InFinal => Tone::Quiet.line("For the final report"),
        (None, _) => Tone::Quiet.line("Not given"),
        (Some(Answer::YesNo(is)), _) => Tone::Plain.line(if *is { "Yes" } else { "No" }),
        (Some(Answer::Text(value)), Sort::One(choices)) => Tone::Plain.line(wording(choices, value)),
        (Some(Answer::Text(time)), Sort::Time) => Tone::Plain.line(time.replacen('T', " ", 1).replace('Z', " UTC")),
        (Some(Answer::Text(text)), _) => Tone::Plain.lines(text),
        (Some(Answer::List(values)), Sort::Several(choices)) => {
            values.iter().map(|value| Tone::Plain.line(wording(choices, value))).collect()
        }
        (Some(Answer::List(values)), _) => Tone::Plain.line(values.join(", ")),
    }
}

fn form(report: &Report) -> Vec<Block> {
    let sections = FORM.iter().flat_map(|(section, fields)| {
        let rows = fields.iter().map(|field| row([Tone::Quiet.line(field.label), answer(report, field)]));
        [Block::Heading((*section).into()), table(&[("", 42), ("", 58)], rows)]
    });
    let origin = "The sections are those of the Commission's draft form, version 1.0.0. It has no place for evidence, which is annexed.";
    [note(origin)].into_iter().chain(sections).collect()
}
