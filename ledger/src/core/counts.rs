//! What the sequencer and the judge count, for `GET /metrics`.

use counterfoil_proto::ledger::Topic;
use counterfoil_record::text::word;
use counterfoil_rules::Rule;
use prometheus_client::metrics::{
    counter::Counter,
    histogram::{Histogram, exponential_buckets},
};

pub(crate) struct Counts {
    pub stored: Counter,
    pub resent: Counter,
    pub refused: Counter,
    pub bytes: Counter,
    /// The batches that have had to wait for packing.
    pub slowed: Counter,
    pub commit_seconds: Histogram,
    /// In the order of [`Rule::ALL`].
    pub findings: Vec<Counter>,
    pub denials: Vec<Counter>,
    /// In the order of [`TOPICS`].
    pub alerts: [Counter; TOPICS.len()],
}

pub(crate) const TOPICS: [Topic; 7] =
    [Topic::Finding, Topic::Denial, Topic::Held, Topic::StopFailed, Topic::Silent, Topic::Deadline, Topic::Alarm];

/// A topic's name in metrics and webhooks.
pub(crate) fn topic_name(topic: Topic) -> String {
    word(topic).replace(' ', "_")
}

impl Counts {
    pub fn note_alert(&self, topic: Topic, rule: &str) {
        let by_rule = match topic {
            Topic::Finding | Topic::StopFailed => &self.findings[..],
            Topic::Denial => &self.denials,
            _ => &[],
        };
        let of_rule = Rule::ALL.iter().zip(by_rule).find(|(it, _)| it.name() == rule).map(|(_, count)| count);
        let of_topic = TOPICS.iter().zip(&self.alerts).find(|(it, _)| **it == topic).map(|(_, count)| count);
        of_rule.into_iter().chain(of_topic).for_each(|count| _ = count.inc());
    }
}

impl Default for Counts {
    fn default() -> Self {
        let (stored, resent, refused, bytes, slowed, alerts) = Default::default();
        let [findings, denials] = [(); 2].map(|()| Rule::ALL.iter().map(|_| Counter::default()).collect());
        let commit_seconds = Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Self { stored, resent, refused, bytes, slowed, commit_seconds, findings, denials, alerts }
    }
}
