//! Saying in plain words what is proven, by whom and as of when.

use counterfoil_record::{CheckedEntry, evidence::VerifiedGoal, text::count};
use counterfoil_tlog::{Cosigned, GoalSeen, Policy, ProvenEvent, Witnessed};
use serde_json::{Value, json};

/// What a check has shown, for people and for programs. Its texts are not yet [safe to show](counterfoil_record::text::plain).
pub struct Report {
    /// What follows "Verified".
    pub headline: String,
    /// Each with its label.
    pub rows: Vec<(&'static str, String)>,
    /// What `--json` prints.
    pub json: Value,
    /// Why the check has failed all the same, if it has. The rows then say what holds and what does not.
    pub refusal: Option<String>,
}

impl Report {
    /// That of a check which has passed.
    pub fn new(headline: String, rows: Vec<(&'static str, String)>, json: Value) -> Self {
        Self { headline, rows, json, refusal: None }
    }
}

/// Seconds since 1970, in RFC 3339.
pub fn time(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map_or_else(|| format!("{seconds} s after 1970"), |time| time.to_string())
}

/// What an export proves.
pub fn export(goal: &VerifiedGoal, policy: &Policy) -> Report {
    let (events, origin) = (goal.last.head.size, &goal.last.witnessed.checkpoint().origin);
    let whole = goal.seen.as_ref().and_then(GoalSeen::whole_as_of);
    let mut rows = vec![
        ("Ledger", origin.clone()),
        ("First event", dated(&goal.first.witnessed)),
        ("Last event", dated(&goal.last.witnessed)),
        ("Whole", wholeness(goal.seen.as_ref())),
        ("Content", content(goal.disclosed, goal.withheld, goal.erased)),
        ("Policy", guarantee(policy).into()),
    ];
    let ignored = goal.first.witnessed.ignored()
        + goal.last.witnessed.ignored()
        + goal.seen.as_ref().map_or(0, GoalSeen::ignored);
    let nobody = "the ledger authenticated nobody, so anyone who could reach it could report in an agent's name";
    rows.extend((goal.authenticated == 0).then(|| ("Senders", nobody.into())));
    rows.extend(ignored_row(ignored));
    rows.extend((goal.newer > 0).then(|| ("Unchecked", newer(goal.newer))));
    let json = json!({
        "kind": "export", "origin": origin, "goal": goal.goal, "key": goal.last.head.goal.to_string(), "events": events,
        "first_event": dated_json(&goal.first.witnessed), "last_event": dated_json(&goal.last.witnessed),
        "whole_as_of": whole.map(time), "disclosed": goal.disclosed, "withheld": goal.withheld,
        "erased": goal.erased, "newer_records": goal.newer, "authenticated_records": goal.authenticated,
    });
    Report::new(format!("{} of goal {}, unchanged and in order", count(events, "event"), goal.goal), rows, json)
}

/// What a proof proves. `held` is the event of which it has been found to be.
pub fn proof(proven: &ProvenEvent, held: Option<&CheckedEntry>, is_leaf_given: bool, policy: &Policy) -> Report {
    let (key, origin) = (proven.head.goal.to_string(), &proven.witnessed.checkpoint().origin);
    let event = match held {
        Some(entry) => format!(
            "it is the one that you hold, with the id {}; {}",
            entry.id(),
            content(entry.disclosed, entry.withheld, entry.erased.len())
        ),
        None if is_leaf_given => "it has the leaf hash that you gave".into(),
        None => "a proof holds only its hash; to tie it to an event that you hold, give --event or --leaf".into(),
    };
    let mut rows = vec![
        ("Ledger", origin.clone()),
        ("Goal key", key.clone()),
        ("Leaf hash", proven.leaf.to_string()),
        ("Event", event),
        ("Recorded", dated(&proven.witnessed)),
        ("Policy", guarantee(policy).into()),
    ];
    rows.extend(ignored_row(proven.witnessed.ignored()));
    rows.extend(held.filter(|entry| entry.is_newer).map(|_| ("Unchecked", newer(1))));
    let json = json!({
        "kind": "proof", "origin": origin, "key": key, "index": proven.index, "leaf_hash": proven.leaf.to_string(),
        "id": held.map(CheckedEntry::id), "recorded": dated_json(&proven.witnessed),
    });
    let headline =
        format!("event {} is in its goal, which then had {}", proven.index, count(proven.head.size, "event"));
    Report::new(headline, rows, json)
}

/// Those witnesses' names.
pub fn names(cosigned: &[Cosigned]) -> String {
    cosigned.iter().map(|one| one.name.as_str()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn dated(witnessed: &Witnessed) -> String {
    match witnessed.time() {
        // A cosignature's time is rounded down to the second.
        Some(at) => format!("before {}, cosigned by {}", time(at + 1), names(witnessed.cosigned())),
        None => "at a time that is not shown, since the policy asks for no witness".into(),
    }
}

fn dated_json(witnessed: &Witnessed) -> Value {
    let cosigners: Vec<_> =
        witnessed.cosigned().iter().map(|one| json!({"name": one.name, "time": time(one.time)})).collect();
    json!({"witnessed_time": witnessed.time().map(time), "cosigners": cosigners})
}

fn wholeness(seen: Option<&GoalSeen>) -> String {
    match seen.filter(|seen| !seen.cosigned().is_empty()).map(|seen| (seen.whole_as_of(), names(seen.cosigned()))) {
        Some((Some(at), who)) => format!("yes, as of {}: {who} had seen no later event", time(at)),
        Some((None, who)) => {
            format!("NOT SHOWN: {who} had seen no later event, but the policy's quorum can be met without that")
        }
        None => {
            "NOT SHOWN: no witness of the policy vouches for the goal's length, so later events may have been left out"
                .into()
        }
    }
}

fn content(disclosed: usize, withheld: usize, erased: usize) -> String {
    let erased = if erased > 0 { format!(", {erased} marked as erased") } else { String::new() };
    format!("{} checked, {withheld} withheld{erased}", count(disclosed, "field"))
}

fn guarantee(policy: &Policy) -> &'static str {
    if policy.requires_goal_witness() {
        "its witnesses check that the root log and every goal only grow"
    } else if policy.is_met(|_| false) {
        "it asks for no witness, so all this is the ledger's own word, and the ledger could sign another history"
    } else {
        "plain witnesses can meet it; they check only the root log, so the ledger could log another version of this goal"
    }
}

fn newer(records: usize) -> String {
    format!("the fields that a later version added to {}; verify again with that version", count(records, "record"))
}

fn ignored_row(lines: usize) -> Option<(&'static str, String)> {
    (lines > 0).then(|| ("Ignored", format!("{} by keys that are not in the policy", count(lines, "signature line"))))
}
