//! Delivering the feed to one address, in order.
//!
//! No status tells for sure whether an address is broken or fails on one alert: a wrong secret may get 400 for all, and a firewall's
//! dislike of one name 403. So an alert that keeps failing is set aside only once the address accepts a later one. It is then
//! retried apart from the rest, until the address accepts it too.

use std::{
    slice::from_ref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use counterfoil_proto::{
    ledger::{Alert, ReadFeedRequest, ReadFeedResponse},
    time::from_duration,
};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Webhook, address::Failure, message::Source, set_aside};
use crate::{Cause, Ledger, Reader, RequestError, core::topic_name, query::index::Position};

/// The pause between two attempts doubles from the first of these to the second. Jitter adds up to as much again.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pause between two rounds over the alerts that are set aside doubles up to this.
const LONGEST_ROUND_PAUSE: Duration = Duration::from_secs(300);
/// The least pause after a failed attempt within such a round.
const SPACING: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_secs(30);
/// How soon the store is used again after it has failed.
const REREAD: Duration = Duration::from_secs(2);
const PAGE_ALERTS: u32 = 1000;

pub(super) struct Courier {
    pub webhook: Webhook,
    /// The number of the last alert that has been dealt with.
    pub cursor: AtomicU64,
    /// Alerts that the address has taken, attempts that have failed, and alerts that were set aside.
    pub delivered: Counter,
    pub failures: Counter,
    pub set_aside: Counter,
    newly_set_aside: Notify,
    ledger: Ledger,
    reader: Arc<Reader>,
    source: Arc<Source>,
}

fn number(cursor: &str) -> u64 {
    cursor.parse().unwrap_or_default()
}

fn pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(longest);
    pauses.with_jitter().without_max_times().build()
}

impl Courier {
    pub fn new(webhook: Webhook, ledger: &Ledger, source: Arc<Source>) -> Self {
        let (reader, ledger) = (ledger.reader.within(webhook.groups.clone()), ledger.clone());
        let (cursor, delivered, failures, set_aside, newly_set_aside) = Default::default();
        Self { webhook, cursor, delivered, failures, set_aside, newly_set_aside, ledger, reader, source }
    }

    /// Delivers from its cursor on. It returns only if the feed lacks that cursor, because the store has been put back.
    pub async fn run(&self) {
        tokio::select! {
            () = self.follow_feed() => (),
            () = self.keep_retrying() => (),
        }
    }

    async fn follow_feed(&self) {
        // An alert that the address has taken ahead of its turn.
        let mut ahead: Option<Alert> = None;
        loop {
            let page = match self.read(self.cursor.load(SeqCst), PAGE_ALERTS, LONG_POLL).await {
                Ok(page) => page,
                Err(why) if why.cause == Cause::OutOfRange => return,
                // That has been logged.
                Err(_) => {
                    self.reader.replica.scheduler.sleep(REREAD).await;
                    continue;
                }
            };
            for alerts in page.alerts.chunks(self.webhook.form.most_alerts()) {
                // It has left the feed if its goal was retired meanwhile.
                ahead.take_if(|it| number(&it.cursor) < number(&alerts[0].cursor));
                if alerts.len() > 1 && ahead.is_none() && self.deliver_together(alerts).await {
                    self.delivered.inc_by(alerts.len() as u64);
                    self.cursor.store(alerts.last().map_or(0, |last| number(&last.cursor)), SeqCst);
                    continue;
                }
                for alert in alerts {
                    let was_taken = ahead.take_if(|it| it.cursor == alert.cursor).is_some();
                    if was_taken || self.deliver(alert, &mut ahead).await {
                        self.delivered.inc();
                    } else {
                        self.set_aside(alert).await;
                    }
                    self.cursor.store(number(&alert.cursor), SeqCst);
                }
            }
            self.cursor.store(number(&page.cursor), SeqCst);
        }
    }

    /// A page of the alerts that are for this address.
    async fn read(&self, after: u64, page_size: u32, wait: Duration) -> Result<ReadFeedResponse, RequestError> {
        let request = ReadFeedRequest { after: after.to_string(), page_size, wait: Some(from_duration(wait)) };
        let mut page = self.reader.read_feed(request, &CancellationToken::new()).await?;
        page.alerts.retain(|alert| self.webhook.topics.contains(&alert.topic()));
        Ok(page)
    }

    async fn post(&self, alerts: &[Alert]) -> Result<(), Failure> {
        let Webhook { name, address, form, .. } = &self.webhook;
        let posted = address.post(&self.source.message(*form, alerts), self.reader.replica.clock.own_seconds()).await;
        posted.inspect_err(|Failure { why, .. }| {
            self.failures.inc();
            let cursor = alerts.first().map(|alert| alert.cursor.as_str());
            tracing::warn!(webhook = name, cursor, why, "a webhook has not taken an alert");
        })
    }

    /// Sends `alerts` in one message, again if the address is busy, and says whether it took them.
    async fn deliver_together(&self, alerts: &[Alert]) -> bool {
        for pause in pauses(LONGEST_PAUSE) {
            let Err(failure) = self.post(alerts).await else { return true };
            self.reader.replica.scheduler.sleep(pause.max(failure.retry_after)).await;
            if !failure.is_busy {
                break;
            }
        }
        false
    }

    /// Tries until the address takes `alert`, or has taken a later one, which is then `ahead`. Says whether it took `alert`.
    async fn deliver(&self, alert: &Alert, ahead: &mut Option<Alert>) -> bool {
        let (replica, mut reach) = (&self.reader.replica, 1_u64);
        let started = replica.clock.monotonic();
        for pause in pauses(LONGEST_PAUSE) {
            let Err(mut failure) = self.post(from_ref(alert)).await else { return true };
            // A run of alerts that fail is waited for only once.
            if !failure.is_busy && ahead.is_some() {
                return false;
            }
            if !failure.is_busy && replica.clock.since(started) >= self.webhook.set_aside_after {
                let later = self.later(alert, reach).await;
                reach = if later.is_some() { reach.saturating_mul(2) } else { 1 };
                if let Some(later) = later {
                    let Err(next) = self.post(from_ref(&later)).await else {
                        *ahead = Some(later);
                        return false;
                    };
                    failure = next;
                }
            }
            replica.scheduler.sleep(pause.max(failure.retry_after)).await;
        }
        false
    }

    /// An alert for this address that is about up to `reach` places after `alert`. The very next may be refused as well.
    async fn later(&self, alert: &Alert, reach: u64) -> Option<Alert> {
        let last = self.reader.replica.with(|_, forest| Position::load(forest)).await.ok()?.alerts;
        let mut after = number(&alert.cursor);
        after += rand::random_range(0..reach.min(last.saturating_sub(after)).max(1));
        loop {
            let page = self.read(after, PAGE_ALERTS, Duration::ZERO).await.ok()?;
            if page.caught_up || !page.alerts.is_empty() {
                return page.alerts.into_iter().next();
            }
            after = number(&page.cursor);
        }
    }

    /// Returns once the alert's row is stored. Only then may the cursor pass it.
    async fn set_aside(&self, alert: &Alert) {
        while set_aside::add(&self.ledger, &self.webhook.name, number(&alert.cursor)).await.is_err() {
            self.reader.replica.scheduler.sleep(REREAD).await;
        }
        self.set_aside.inc();
        self.newly_set_aside.notify_one();
        tracing::error!(
            webhook = self.webhook.name,
            cursor = alert.cursor,
            topic = topic_name(alert.topic()),
            "a webhook takes later alerts and not this one, so it is set aside and retried until it is taken"
        );
    }

    async fn keep_retrying(&self) {
        loop {
            for pause in pauses(LONGEST_ROUND_PAUSE) {
                // A failure of the store has been logged, and leaves the rows for the next round.
                drop(self.retry_each().await);
                if self.reader.replica.scheduler.timeout(pause, self.newly_set_aside.notified()).await.is_some() {
                    break;
                }
            }
        }
    }

    /// Makes one attempt at each alert that is set aside.
    async fn retry_each(&self) -> Result<(), RequestError> {
        let (replica, mut from) = (&self.reader.replica, 0);
        loop {
            let name = self.webhook.name.clone();
            let found = replica.with(move |_, forest| set_aside::list(forest, &name, from, 1)).await?;
            let Some(&next) = found.first() else { return Ok(()) };
            from = next + 1;
            let page = self.read(next.saturating_sub(1), 1, Duration::ZERO).await?;
            // The alert is missing if its goal has been retired, or the webhook no longer wants such alerts.
            if let Some(alert) = page.alerts.iter().find(|alert| number(&alert.cursor) == next) {
                if let Err(failure) = self.post(from_ref(alert)).await {
                    replica.scheduler.sleep(SPACING.max(failure.retry_after)).await;
                    continue;
                }
                self.delivered.inc();
            }
            set_aside::remove(&self.ledger, &self.webhook.name, next).await?;
        }
    }
}
