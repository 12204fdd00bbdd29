//! What the ledger counts, for `GET /metrics`.

use counterfoil_service::Metrics;
use prometheus_client::metrics::{
    counter::Counter,
    histogram::{Histogram, exponential_buckets},
};

use crate::Ledger;

pub(crate) struct Counts {
    pub stored: Counter,
    pub resent: Counter,
    pub refused: Counter,
    pub bytes: Counter,
    pub denied: Counter,
    pub commit_seconds: Histogram,
}

impl Default for Counts {
    fn default() -> Self {
        let (stored, resent, refused, bytes, denied) = Default::default();
        Self {
            stored,
            resent,
            refused,
            bytes,
            denied,
            commit_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
        }
    }
}

impl Ledger {
    pub(crate) fn measure(&self, metrics: &mut Metrics) {
        let (progress, witnesses, counts) = (self.progress(), self.list_witnesses().witnesses, &self.counts);
        let events = [("stored", &counts.stored), ("resent", &counts.resent), ("refused", &counts.refused)];
        let events = events.into_iter().map(|(outcome, count)| (outcome, count.get()));
        metrics.counters("ledger_events", "Events that were sent to be appended", "outcome", events);
        metrics.add("ledger_ingested_bytes", "The size of those events", counts.bytes.clone());
        metrics.add(
            "ledger_commit_seconds",
            "How long a commit took, until it was synced",
            counts.commit_seconds.clone(),
        );
        metrics.add("ledger_denied", "Requests with no good credential, or without the role", counts.denied.clone());
        metrics.gauge("ledger_accepting", "Whether events can be appended", progress.trouble().is_none().into());
        metrics.gauge(
            "ledger_standby",
            "Whether it is a standby that is up to date",
            progress.is_ready_standby().into(),
        );
        let unwitnessed = progress.published.size.saturating_sub(progress.witnessed.size);
        metrics.gauge("ledger_unwitnessed_heads", "Heads that no quorum has cosigned yet", unwitnessed);
        let alarms = witnesses.iter().filter(|witness| !witness.alarm.is_empty()).count();
        metrics.gauge("ledger_alarms", "Witnesses that dispute the ledger's history", alarms as u64);
        let each = |value: fn(&counterfoil_proto::ledger::Witness) -> u64| {
            witnesses.iter().map(move |it| (&*it.name, value(it)))
        };
        metrics.gauges(
            "ledger_witness_lag_heads",
            "Heads that a witness has not cosigned",
            "witness",
            each(|it| it.lag),
        );
        let is_up = each(|witness| witness.problem.is_empty().into());
        metrics.gauges("ledger_witness_up", "Whether a witness is cosigning", "witness", is_up);
    }
}
