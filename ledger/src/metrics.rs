//! `GET /metrics`.

use counterfoil_forest::Forest;
use counterfoil_rules::Rule;
use counterfoil_service::Metrics;
use prometheus_client::metrics::counter::Counter;

use crate::{
    api::Call,
    clock::SECOND,
    core::{TOPICS, topic_name},
    query::index::{Backlog, Position},
    storage::packs::Marks,
    webhooks::{Standing, Webhooks},
};

fn by_rule(counts: &[Counter]) -> impl Iterator<Item = (&'static str, u64)> {
    Rule::ALL.iter().zip(counts).map(|(rule, count)| (rule.name(), count.get()))
}

impl Webhooks {
    pub(crate) fn measure(&self, metrics: &mut Metrics) {
        let all = self.standings();
        let mut count = |name, help, value: fn(&Standing<'_>) -> u64| {
            metrics.counters(name, help, "webhook", all.iter().map(|it| (it.name, value(it))));
        };
        count("ledger_webhook_deliveries", "Alerts that a webhook has taken", |it| it.delivered);
        count("ledger_webhook_failures", "Attempts that a webhook has not taken", |it| it.failures);
        count("ledger_webhook_set_aside", "Alerts that were set aside, to be delivered out of order", |it| {
            it.set_aside
        });
        let backlogs = all.iter().filter_map(|it| Some((it.name, it.backlog?)));
        metrics.gauges("ledger_webhook_backlog", "Alerts after a webhook's cursor, or set aside", "webhook", backlogs);
    }
}

impl Call {
    fn measure_judge(&self, metrics: &mut Metrics) {
        let (replica, counts) = (&self.replica, &self.replica.counts);
        metrics.counters("ledger_findings", "Findings that the feed got", "rule", by_rule(&counts.findings));
        metrics.counters("ledger_denials", "Requests that were denied", "rule", by_rule(&counts.denials));
        let topics = TOPICS.map(topic_name);
        let alerts = topics.iter().zip(&counts.alerts).map(|(topic, count)| (topic.as_str(), count.get()));
        metrics.counters("ledger_alerts", "Alerts that the feed got", "topic", alerts);
        if let Ok(Backlog { heads, since }) = replica.storage.store.with(|it| Position::load(it)?.backlog(it)) {
            let nanos = since.map_or(0, |since| replica.clock.now().saturating_sub(since));
            metrics.gauge("ledger_judge_lag_heads", "Heads whose goals have not been judged yet", heads);
            metrics.gauge("ledger_judge_lag_seconds", "How long the oldest of those has waited", nanos / SECOND);
        }
    }

    pub(crate) fn measure(&self, metrics: &mut Metrics) {
        let (replica, witnesses) = (&self.replica, self.reader.witnesses().witnesses);
        let (progress, counts, damage) = (replica.progress(), &replica.counts, self.reader.damage());
        let events = [("stored", &counts.stored), ("resent", &counts.resent), ("refused", &counts.refused)];
        let events = events.into_iter().map(|(outcome, count)| (outcome, count.get()));
        metrics.counters("ledger_events", "Events that were sent to be appended", "outcome", events);
        metrics.add("ledger_ingested_bytes", "The size of those events", counts.bytes.clone());
        metrics.add(
            "ledger_secrets_removed",
            "Secrets that were removed from what was sent",
            replica.secrets.removed.clone(),
        );
        metrics.add(
            "ledger_commit_seconds",
            "How long a commit took, until it was synced",
            counts.commit_seconds.clone(),
        );
        metrics.add(
            "ledger_denied",
            "Requests with no good credential, or without the role",
            self.access.denied.clone(),
        );
        self.measure_judge(metrics);
        let unpacked = |forest: &Forest| Marks::load(forest).and_then(|it| forest.tree_head_at_or_after(it.heads + 1));
        if let Ok(oldest) = replica.storage.store.with(unpacked) {
            let nanos = oldest.map_or(0, |oldest| replica.clock.now().saturating_sub(oldest.time));
            metrics.gauge("ledger_unpacked_seconds", "The age of the oldest event that is in no pack", nanos / SECOND);
        }
        metrics.add("ledger_slowed_batches", "Batches that have waited for packing", counts.slowed.clone());
        metrics.gauge("ledger_accepting", "Whether events can be appended", progress.trouble().is_none().into());
        metrics.gauge(
            "ledger_standby",
            "Whether it is a standby that is up to date",
            progress.is_ready_standby().into(),
        );
        let unwitnessed = progress.published.size.saturating_sub(progress.witnessed.size);
        metrics.gauge("ledger_unwitnessed_heads", "Heads that no quorum has cosigned yet", unwitnessed);
        let alarms = witnesses.iter().filter(|witness| !witness.alarm.is_empty()).count();
        metrics.gauge("ledger_alarms", "Witnesses that dispute the ledger's history or its clock", alarms as u64);
        metrics.gauge("ledger_damaged", "Goals and stores with damage that is not mended", damage.len() as u64);
        let places = damage.iter().filter_map(|it| {
            Some(([("goal_key", it.goal_key.clone()), ("event", it.event?.to_string())], it.events.into()))
        });
        metrics.labelled_gauges("ledger_damaged_events", "How many events of a goal are damaged, by the first", places);
        let each = |value: fn(&counterfoil_proto::ledger::Witness) -> u64| {
            witnesses.iter().map(move |it| (&*it.name, value(it)))
        };
        metrics.gauges(
            "ledger_witness_lag_heads",
            "Heads that a witness has not cosigned",
            "witness",
            each(|it| it.lag),
        );
        let pace = each(|witness| witness.pace.map_or(0, |pace| pace.seconds.unsigned_abs()));
        metrics.gauges(
            "ledger_witness_pace_seconds",
            "The least time between two requests to a witness",
            "witness",
            pace,
        );
        let is_up = each(|witness| witness.problem.is_empty().into());
        metrics.gauges("ledger_witness_up", "Whether a witness is cosigning", "witness", is_up);
    }
}
