//! How long content is kept. That is fixed for each event by what had arrived when it did, so no later event can shorten it.

use std::{cmp, collections::HashMap};

use counterfoil_proto::{
    Duration,
    event::{Event, Scope, event::Kind},
    time::span_nanos,
};

/// The longest six months. The AI Act has providers and deployers keep logs for at least that.
pub const SIX_MONTHS: Duration = Duration { seconds: 184 * 24 * 60 * 60, nanos: 0 };

/// What to say of a retention that [is short](is_short).
pub const SHORT_RETENTION: &str =
    "content may expire in under six months, for which the AI Act has logs kept unless other law says otherwise";

/// Whether `retention` is under [`SIX_MONTHS`].
pub fn is_short(retention: Duration) -> bool {
    span_nanos(retention) < span_nanos(SIX_MONTHS)
}

/// How long `scope` lets content be kept.
pub fn retention(scope: &Scope) -> Option<Duration> {
    scope.data_policy.as_ref()?.retention
}

/// The retention that an opening or a handover states.
pub fn stated_retention(event: &Event) -> Option<Duration> {
    let stated = match event.kind.as_ref()? {
        Kind::Opened(opened) => opened.scope.as_ref(),
        Kind::Handover(handover) => handover.scope.as_ref(),
        _ => None,
    };
    let traced = event.traced.iter().flat_map(|it| it.scope.iter().chain(it.opening.iter().flat_map(|it| &it.scope)));
    stated.into_iter().chain(traced).filter_map(retention).min_by_key(|kept| kept.seconds)
}

/// Whether the content of an event of this `kind` is the reason for an erasure or a hold.
pub fn explains_custody(kind: Option<&Kind>) -> bool {
    matches!(kind, Some(Kind::Erased(_) | Kind::HoldPlaced(_) | Kind::HoldLifted(_)))
}

/// What the ledger's operator has set.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionPolicy {
    /// For content whose scopes state no retention. `None` keeps it.
    pub default: Option<Duration>,
    /// The least to which a handover can shorten a retention. With `None` it cannot.
    pub minimum: Option<Duration>,
}

/// The retentions that were in force as a goal's events arrived.
#[derive(Default)]
pub(crate) struct Retentions {
    /// The person's, with the index from which it holds.
    opening: Option<(u32, Duration)>,
    /// By index, those that differ from it.
    handed: HashMap<u32, Duration>,
}

impl Retentions {
    /// Notes the `opening`'s retention and the one `in_force` in its branch, as the event at `index` arrives.
    pub fn fix(&mut self, index: u32, opening: Option<Duration>, in_force: Option<Duration>) {
        self.opening = self.opening.or(opening.map(|kept| (index, kept)));
        if let Some(handed) = in_force.filter(|_| in_force != opening) {
            self.handed.insert(index, handed);
        }
    }

    /// For the event at `index`. `None` if its content is kept.
    pub fn of(&self, index: u32, policy: RetentionPolicy) -> Option<Duration> {
        let unshortened = self.opening.filter(|(from, _)| *from <= index).map(|(_, kept)| kept).or(policy.default);
        let Some(&handed) = self.handed.get(&index) else { return unshortened };
        let length = |kept: &Duration| span_nanos(*kept);
        let least = policy.minimum.into_iter().chain(unshortened).min_by_key(length)?;
        Some(cmp::max_by_key(handed, least, length))
    }
}
