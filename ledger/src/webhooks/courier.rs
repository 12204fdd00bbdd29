//! Delivering the feed to one address, in order.
//!
//! No status tells for sure whether an address is broken or refuses one alert: a wrong secret may get 400 for all, and a firewall's
//! dislike of one name 403. So an alert is given up only if the address takes a later one and then refuses it again.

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
use tokio_util::sync::CancellationToken;

use super::{Webhook, address::Failure, message::Source};
use crate::{Cause, Reader, RequestError, metrics::topic_name, query::index::Position};

/// The pause between two attempts doubles from the first of these to the second. Jitter adds up to as much again.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONG_POLL: Duration = Duration::from_secs(30);
/// How soon the feed is read again after that has failed.
const REREAD: Duration = Duration::from_secs(2);
const PAGE_ALERTS: u32 = 1000;

pub(super) struct Courier {
    pub webhook: Webhook,
    /// The number of the last alert that has been dealt with.
    pub cursor: AtomicU64,
    /// Alerts that the address has taken, attempts that have failed, and alerts that were given up.
    pub delivered: Counter,
    pub failures: Counter,
    pub given_up: Counter,
    reader: Arc<Reader>,
    source: Arc<Source>,
}

fn number(cursor: &str) -> u64 {
    cursor.parse().unwrap_or_default()
}

fn pauses() -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    pauses.with_jitter().without_max_times().build()
}

impl Courier {
    pub fn new(webhook: Webhook, reader: &Reader, source: Arc<Source>) -> Self {
        let (reader, (cursor, delivered, failures, given_up)) =
            (reader.within(webhook.groups.clone()), Default::default());
        Self { webhook, cursor, delivered, failures, given_up, reader, source }
    }

    /// Delivers from its cursor on. It returns only if the feed lacks that cursor, because the store has been put back.
    pub async fn run(&self) {
        // An alert that the address has taken ahead of its turn.
        let mut ahead: Option<Alert> = None;
        loop {
            let page = match self.read(self.cursor.load(SeqCst), LONG_POLL).await {
                Ok(page) => page,
                Err(why) if why.cause == Cause::OutOfRange => return,
                // That has been logged.
                Err(_) => {
                    self.reader.replica.scheduler.sleep(REREAD).await;
                    continue;
                }
            };
            for alerts in page.alerts.chunks(self.webhook.form.most_alerts()) {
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
                        self.give_up(alert);
                    }
                    self.cursor.store(number(&alert.cursor), SeqCst);
                }
            }
            self.cursor.store(number(&page.cursor), SeqCst);
        }
    }

    /// A page of the alerts that are for this address.
    async fn read(&self, after: u64, wait: Duration) -> Result<ReadFeedResponse, RequestError> {
        let request =
            ReadFeedRequest { after: after.to_string(), page_size: PAGE_ALERTS, wait: Some(from_duration(wait)) };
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

    /// Tries until the address takes `alerts` in one message or refuses that, and says whether it took them.
    async fn deliver_together(&self, alerts: &[Alert]) -> bool {
        for pause in pauses() {
            match self.post(alerts).await {
                Ok(()) => return true,
                Err(Failure { is_refusal: true, retry_after, .. }) => {
                    self.reader.replica.scheduler.sleep(pause.max(retry_after)).await;
                    break;
                }
                Err(failure) => self.reader.replica.scheduler.sleep(pause.max(failure.retry_after)).await,
            }
        }
        false
    }

    /// Tries until the address takes `alert`, or has shown that it takes others and not this. Says whether it took it.
    async fn deliver(&self, alert: &Alert, ahead: &mut Option<Alert>) -> bool {
        let (replica, mut refused_since, mut reach) = (&self.reader.replica, None, 1_u64);
        for pause in pauses() {
            let Err(mut failure) = self.post(from_ref(alert)).await else { return true };
            refused_since = failure.is_refusal.then(|| refused_since.unwrap_or_else(|| replica.clock.monotonic()));
            let later = match refused_since {
                // A run of such alerts is waited for only once.
                Some(_) if ahead.is_some() => ahead.clone(),
                Some(since) if replica.clock.since(since) >= self.webhook.give_up_after => {
                    let later = self.later(alert, reach).await;
                    reach = if later.is_some() { reach.saturating_mul(2) } else { 1 };
                    later
                }
                _ => None,
            };
            if let Some(later) = later
                && self.post(from_ref(&later)).await.is_ok()
            {
                *ahead = Some(later);
                // The address may have been mended just now.
                match self.post(from_ref(alert)).await {
                    Ok(()) => return true,
                    Err(again) if again.is_refusal => return false,
                    Err(again) => failure = again,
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
            let page = self.read(after, Duration::ZERO).await.ok()?;
            if page.caught_up || !page.alerts.is_empty() {
                return page.alerts.into_iter().next();
            }
            after = number(&page.cursor);
        }
    }

    fn give_up(&self, alert: &Alert) {
        self.given_up.inc();
        tracing::error!(
            webhook = self.webhook.name,
            cursor = alert.cursor,
            topic = topic_name(alert.topic()),
            "a webhook takes later alerts and keeps refusing this one, so it is given up; the feed still has it"
        );
    }
}
