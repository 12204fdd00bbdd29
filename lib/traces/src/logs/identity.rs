//! The ids that a log record has as an event. It has none of its own.

use std::collections::HashMap;

use super::record::{Place, Record, Report};
use crate::ids::{self, Ids};
use counterfoil_infer::LOGGED;

/// A producer gives no two records the same value of one of these.
const SERIALS: [&str; 3] = ["log.record.uid", "event.sequence", "tool_result_seq"];
/// These tell records of one moment apart. An id outlasts erasure, so none of them is content.
const MARKS: [&str; 11] = [
    "duration_ms",
    "prompt_id",
    "agent_id",
    "id",
    "index",
    "gen_ai.response.id",
    "gen_ai.evaluation.name",
    "event.timestamp",
    "tool_use_id",
    "call_id",
    "success",
];

/// So many requests may each have a record that differs from the others in nothing but content.
const LOOK_ALIKES: u32 = 256;

/// `seen` counts the ids that earlier records of the request have had.
pub(super) fn ids(record: &Record<'_>, report: &Report, seen: &mut HashMap<String, u32>) -> Ids {
    let (conversation, span) = (record.conversation().map(ids::of_conversation), record.span().unwrap_or_default());
    let goal = if report.holder.is_some() { conversation.or(record.trace()) } else { record.trace().or(conversation) };
    let id = match &report.place {
        Place::Starts(agent) | Place::Run(agent) => ids::of_subagent(agent),
        _ => own(record, report, seen),
    };
    let (parent, around) = match &report.place {
        Place::Top | Place::Starts(_) | Place::Run(_) => (String::new(), span),
        Place::UnderSpan => (span, String::new()),
        Place::In(agent) => (ids::of_subagent(agent), ids::of_subagent(agent)),
        Place::InOrUnderSpan(agent) => (ids::of_subagent(agent), span),
        Place::ByAgent => Default::default(),
    };
    let mut ids = Ids { goal: goal.unwrap_or_default(), id, parent, around, holder: report.holder, ..Ids::default() };
    if matches!(report.place, Place::Starts(_)) {
        ids.announce();
    }
    ids
}

fn own(record: &Record<'_>, report: &Report, seen: &mut HashMap<String, u32>) -> String {
    let (log, reading) = (record.log, &report.reading);
    // An unknown producer may have put anything into a name or under those keys.
    let is_known = report.unread.is_none();
    let mark = |key: &str| record.attributes.content(key).or_else(|| record.body.content(key)).filter(|_| is_known);
    let (serials, marks) = (SERIALS.map(|key| record.attributes.content(key)), MARKS.map(mark));
    let name = if is_known { record.name } else { "" };
    let names = [name, reading.tool().unwrap_or_default(), &reading.model, record.conversation().unwrap_or_default()];
    let numbers =
        [log.time_unix_nano, log.observed_time_unix_nano, reading.tokens.0, reading.tokens.1].map(u64::to_le_bytes);
    let texts = serials.iter().chain(&marks).map(|text| text.as_deref().unwrap_or_default()).chain(names);
    let bytes = numbers.iter().map(|number| &number[..]).chain([&log.trace_id[..], &log.span_id[..]]);
    let id = format!("{LOGGED}{}", ids::digest(bytes.chain(texts.map(str::as_bytes))));
    if serials.iter().any(Option::is_some) {
        return id;
    }
    // Records that differ in nothing but content can only be counted.
    let count = *seen.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1);
    format!("{id}-{count}")
}

/// The id to try for a log record whose goal has another event with its `id`. `None` unless the record has no serial number,
/// so that it may merely look like a record of another request. A resend tries the same ids, and so finds its first copy.
pub fn next_log_id(id: &str) -> Option<String> {
    let (first, tries) = id.split_once('.').unwrap_or((id, "1"));
    let (digest, count) = first.strip_prefix(LOGGED)?.split_once('-')?;
    let is_counted = hex::decode(digest).is_ok_and(|bytes| bytes.len() == 16) && count.parse::<u32>().is_ok();
    let tries = tries.parse::<u32>().ok().filter(|tries| is_counted && *tries < LOOK_ALIKES)?;
    Some(format!("{first}.{}", tries + 1))
}
