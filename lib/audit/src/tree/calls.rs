//! Merging the reports of one tool call: its start and its end, or the views of the caller and of a gateway.

use std::collections::HashMap;

use counterfoil_proto::{
    event::Outcome,
    ledger::{Call, Reference},
};

/// More reports than this under one call id are not one call.
const MAX_REPORTS: usize = 16;

/// What one event says of a call.
pub(super) struct Report {
    pub call: Call,
    pub call_id: String,
    pub source: String,
}

pub(super) struct Merged<'a> {
    pub call: Call,
    pub event: Reference,
    /// Whether a handover lies under it.
    pub carries_handover: bool,
    /// The sources that have reported its end.
    ended_by: Vec<&'a str>,
}

#[derive(Default)]
pub(super) struct Calls<'a> {
    pub merged: Vec<Merged<'a>>,
    /// The latest call for each branch, tool and call id.
    latest: HashMap<(usize, &'a str, &'a str), usize>,
}

impl<'a> Calls<'a> {
    /// Takes the next report in order of time, and returns the position of its call in [`Self::merged`].
    ///
    /// Runtimes reuse call ids, so a source that has reported a call's end is taken to speak of a new call next time.
    pub fn add(&mut self, branch: usize, event: &Reference, report: &'a Report) -> usize {
        let (key, source) = ((branch, report.call.tool.as_str(), report.call_id.as_str()), report.source.as_str());
        let is_open = |at: &usize| {
            let Merged { call, ended_by, .. } = &self.merged[*at];
            !ended_by.contains(&source) && call.reports.len() < MAX_REPORTS
        };
        let at = self.latest.get(&key).copied().filter(is_open).unwrap_or(self.merged.len());
        if let Some(merged) = self.merged.get_mut(at) {
            merged.absorb(event, &report.call);
        } else {
            let (call, event) = (report.call.clone(), event.clone());
            self.merged.push(Merged { call, event, carries_handover: false, ended_by: Vec::new() });
        }
        self.merged[at].call.reports.push(event.index);
        if !report.call_id.is_empty() {
            self.latest.insert(key, at);
            if weight(report.call.outcome()) > weight(Outcome::Running) {
                self.merged[at].ended_by.push(source);
            }
        }
        at
    }
}

impl Merged<'_> {
    fn absorb(&mut self, event: &Reference, report: &Call) {
        if weight(report.outcome()) > weight(self.call.outcome()) {
            self.call.outcome = report.outcome;
        }
        if weight(report.outcome()) > weight(Outcome::Running) {
            self.event.end_time = event.end_time.or(self.event.end_time).or(event.time);
        }
        self.call.decision = report.decision.or(self.call.decision);
        self.call.cost = report.cost.clone().or(self.call.cost.take());
    }
}

/// Where reports differ, the heavier outcome is shown, so that one report of success cannot hide a failure.
fn weight(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Unspecified => 0,
        Outcome::Running => 1,
        Outcome::Cancelled => 2,
        Outcome::Ok => 3,
        Outcome::Failed => 4,
    }
}
