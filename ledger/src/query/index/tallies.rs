//! Findings, denials and spend over all goals, by day, group and agent.

use std::{
    collections::{BTreeMap, HashSet},
    ops::{ControlFlow, RangeInclusive},
};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::{Timestamp, event::Money, ledger::Tally};
use counterfoil_views::{OTHER_AGENTS, TALLIED_AGENTS};
use prost::Message;

use super::term::{cut, hash};
use crate::storage::{
    Groups,
    disk::rows::{self, Changes, TALLIES},
};

fn day_key(day: Timestamp) -> [u8; 8] {
    day.seconds.max(0).to_be_bytes()
}

/// Adds `other` to `sum`, or with a `sign` of -1 takes it away.
fn add(sum: &mut Tally, other: &Tally, sign: i64) {
    let counts =
        [(&mut sum.findings, other.findings), (&mut sum.denials, other.denials), (&mut sum.tokens, other.tokens)];
    for (own, count) in counts {
        *own = if sign > 0 { own.saturating_add(count) } else { own.saturating_sub(count) };
    }
    for Money { micros, currency } in &other.money {
        match sum.money.binary_search_by(|own| own.currency.cmp(currency)) {
            Ok(at) => sum.money[at].micros = sum.money[at].micros.saturating_add(sign * micros),
            Err(at) => sum.money.insert(at, Money { micros: sign * micros, currency: currency.clone() }),
        }
    }
    sum.money.retain(|money| money.micros > 0);
}

/// Puts what a goal of `group` has `now` in place of what it had `before`.
pub(crate) fn change_tallies(
    forest: &Forest,
    changes: &mut Changes,
    group: &str,
    before: &[Tally],
    now: &[Tally],
) -> Result<(), Error> {
    let (group, old, new) = (hash(group), before.iter().map(|it| (it, -1)), now.iter().map(|it| (it, 1)));
    for (tally, sign) in old.chain(new).filter(|_| before != now) {
        let (day, agent) = (tally.day.unwrap_or_default(), cut(&tally.agent));
        let key = [&day_key(day)[..], &group, agent.as_bytes()].concat();
        let mut sum: Tally = rows::message(&changes.get(forest, TALLIES, &key)?.unwrap_or_default())?;
        add(&mut sum, tally, sign);
        changes.put(TALLIES, key, Tally { day: Some(day), agent: agent.to_owned(), ..sum }.encode_to_vec());
    }
    Ok(())
}

/// The sums of `groups` for the `days` that begin at these times.
pub(crate) fn read_tallies(
    forest: &Forest,
    groups: &Groups,
    days: RangeInclusive<Timestamp>,
) -> Result<Vec<Tally>, Error> {
    let wanted: Option<HashSet<[u8; 16]>> = groups.names().map(|names| names.iter().map(|it| hash(it)).collect());
    let mut by_day = BTreeMap::<Timestamp, BTreeMap<String, Tally>>::new();
    rows::visit(forest, TALLIES, &day_key(*days.start()), |key, row| {
        let tally: Tally = rows::message(row)?;
        let (day, group) = (tally.day.unwrap_or_default(), key.get(8..).and_then(<[u8]>::first_chunk::<16>));
        if day > *days.end() {
            return Ok(ControlFlow::Break(()));
        }
        let is_empty = (tally.findings, tally.denials, tally.tokens, tally.money.len()) == (0, 0, 0, 0);
        if !is_empty && wanted.as_ref().is_none_or(|wanted| group.is_some_and(|group| wanted.contains(group))) {
            let agents = by_day.entry(day).or_default();
            let has_room = agents.len() < TALLIED_AGENTS || agents.contains_key(&tally.agent);
            let agent = if has_room { &tally.agent } else { OTHER_AGENTS };
            let new = || Tally { day: Some(day), agent: agent.to_owned(), ..Tally::default() };
            add(agents.entry(agent.to_owned()).or_insert_with(new), &tally, 1);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(by_day.into_values().flat_map(BTreeMap::into_values).collect())
}
