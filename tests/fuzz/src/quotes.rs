//! The search for copies of erased content.

use counterfoil_proto::{event::Event, from_json, time};
use counterfoil_quotes::Goal;
use counterfoil_record::{fields_of, unsealed};
use counterfoil_rules::GoalState;

use crate::seeds;

/// The source, a copy of it, and an event with no words in it.
const EVENTS: [&str; 4] = [
    r#"{"id": "open", "opened": {"person": "pat", "agent": {"name": "boss"}}}"#,
    r#"{"id": "source", "parent": "open", "tool_call": {"tool": "look", "outcome": "ok"}}"#,
    r#"{"id": "copy", "parent": "open", "tool_call": {"tool": "send", "outcome": "ok"}}"#,
    r#"{"id": "other", "parent": "open", "tool_call": {"tool": "send", "outcome": "ok"}}"#,
];

pub fn seeds() -> Vec<Vec<u8>> {
    seeds::literals("lib/quotes/tests").into_iter().map(Vec::from).collect()
}

/// The indexes of the events that go with the first of `results`.
fn taken(results: [&str; 3]) -> Vec<u32> {
    let event = |((json, result), second): ((&str, &str), u64)| Event {
        time: Some(time::from_nanos(second * 1_000_000_000)),
        content: [("result".into(), result.into())].into(),
        ..from_json(json).expect("an event")
    };
    let events = Vec::from_iter(EVENTS.into_iter().zip([""].into_iter().chain(results)).zip(1..).map(event));
    let (contents, mut state) = (|index: u32| fields_of(&events[index as usize]), GoalState::default());
    events.iter().for_each(|event| state.push(unsealed(event.clone()).0, &contents));
    let judgement = state.judge(time::from_nanos(u64::MAX), &contents);
    let goal = Goal { id: "goal", tree: judgement.tree(), contents: &contents };
    goal.copies(&[1], "", "").quotes.iter().map(|quote| quote.event).collect()
}

/// No text takes a field that has no words. A mail address on a line after any text is found in a copy of that text.
pub fn copies(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    assert!(matches!(taken([text, text, "..."])[..], [] | [2]));
    let with_address = format!("{text}\nerika.mustermann@example.org\n");
    assert_eq!(taken(["write to erika.mustermann@example.org", &with_address, "..."]), [2]);
}
