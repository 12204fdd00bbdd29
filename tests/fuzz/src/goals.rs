//! Events, as lines of JSON in a file or a spool, and their way through a ledger to a verdict.

use std::collections::HashSet;

use counterfoil_proto::{Timestamp, event::Event, from_json};
use counterfoil_record::{Fields, Sealed, Stamp, decode, fields_of, read_record, seal, validate};
use counterfoil_redact::Redactor;
use counterfoil_rules::GoalState;
use counterfoil_views::Judged;
use prost::Message;
use rand::{SeedableRng, rngs::StdRng};

use crate::seeds;

/// A little after the times in the seeds.
const NOW: Timestamp = Timestamp { seconds: 1_799_000_000, nanos: 0 };

pub fn seeds() -> Vec<Vec<u8>> {
    let goals =
        ["examples/limits", "examples/overstep", "examples/pipeline"].map(|it| seeds::files(&[it], &[".jsonl"]));
    let cases =
        seeds::files(&["examples/invoice.jsonl", "tests/cases/rules", "tests/fuzz/seeds/events.jsonl"], &[".jsonl"]);
    goals.map(|files| files.concat()).into_iter().chain(cases).collect()
}

/// A valid event survives being written as JSON and read again, as it must in a spool.
pub fn lines(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let events: Vec<Event> = text.lines().filter_map(|line| from_json(line).ok()).collect();
    for event in events.iter().filter(|event| validate(event).is_ok()) {
        let line = serde_json::to_string(event).expect("a valid event can be written");
        assert_eq!(from_json::<Event>(&line).as_ref(), Ok(event));
    }
    record_and_judge(events);
}

/// Takes `events` as one goal. Each valid one is redacted once and for all, and reads back as it was sealed.
pub fn record_and_judge(events: Vec<Event>) {
    let (mut goal, mut contents, mut ids) = (GoalState::default(), Vec::<Fields>::new(), HashSet::new());
    let (stamp, mut salts) = (Stamp { received_time: NOW, ..Stamp::default() }, StdRng::from_seed([0; 32]));
    for mut event in events.into_iter().filter(|event| validate(event).is_ok() && ids.insert(event.id.clone())) {
        assert_eq!(decode(event.encode_to_vec().into()).as_ref(), Ok(&event));
        let Ok(removed) = Redactor::default().event(&mut event) else { continue };
        if removed.secrets > 0 {
            assert_eq!(Redactor::default().event(&mut event).map(|again| again.secrets), Ok(0));
        }
        let (fields, mut record, mut content) = (fields_of(&event), Vec::new(), Vec::new());
        if seal(event, &stamp, &mut salts, &mut record, &mut content).is_ok() {
            assert_eq!(Sealed { record: &record, content: &content }.content().as_ref(), Ok(&fields));
            contents.push(fields);
            goal.push(read_record(&record).expect("a sealed record"), &|index| contents[index as usize].clone());
        }
    }
    if goal.size() > 0 {
        let judged = Judged::from(goal.judge(NOW, &|index| contents[index as usize].clone()));
        let view = judged.whole();
        let shown = (view.nodes(), view.findings(), view.receipt(), view.undo_plan(), judged.score(), judged.summary());
        serde_json::to_string(&shown).expect("all that is shown can be written as JSON");
    }
}
