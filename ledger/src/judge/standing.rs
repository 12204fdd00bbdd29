//! The alerts that no goal's events raise: alarms, and the deadlines of incidents. Each is told once for as long as it stands.

use std::collections::{BTreeMap, BTreeSet};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::{
    Duration, Timestamp,
    ledger::{Alert, Damage, Hold, Topic, Witness},
};
use counterfoil_tlog::GoalKey;

use super::alerts::key;
use crate::{
    core::{Pause, Replica},
    query::index::Position,
    storage::{
        disk::rows::{self, HOLDS},
        group_of,
    },
};

const INCIDENTS: &[u8] = b"incident-";
const LAST_DAY: Duration = Duration { seconds: 24 * 60 * 60, nanos: 0 };

fn alarm(what: &str, message: String) -> (u64, Alert) {
    (key(what, None), Alert { topic: Topic::Alarm.into(), message, ..Alert::default() })
}

fn deadline(forest: &Forest, hold: Hold, now: Timestamp) -> Result<Option<(u64, Alert)>, Error> {
    let Some(due) = hold.due_time.filter(|_| hold.first_issued_time.is_none()) else { return Ok(None) };
    let stage = match due {
        due if due < now => "was due by",
        due if due < now.plus(LAST_DAY) => "is due within a day, by",
        _ => "is due by",
    };
    let mut groups = BTreeSet::new();
    for goal in &hold.goals {
        groups.insert(forest.goal(GoalKey::of(goal))?.map_or(Ok(String::new()), |goal| group_of(forest, &goal))?);
    }
    let message =
        format!("The first report on {} {stage} {}, by the cautious count.", hold.id, Timestamp { nanos: 0, ..due });
    let alert = Alert {
        topic: Topic::Deadline.into(),
        goal: hold.goals.into_iter().next().unwrap_or_default(),
        // An incident across groups is only for those who read all.
        group: groups.pop_first().filter(|_| groups.is_empty()).unwrap_or_default(),
        due_time: Some(due),
        incident: hold.id,
        message,
        ..Alert::default()
    };
    Ok(Some((key(&alert.message, None), alert)))
}

/// All that stand, by their keys, unless those are the ones that stood before.
pub(super) fn changed(
    replica: &Replica,
    forest: &Forest,
    witnesses: &[Witness],
    damage: &[Damage],
) -> Result<Option<BTreeMap<u64, Alert>>, Error> {
    let mut standing = BTreeMap::new();
    for Witness { name, alarm: why, .. } in witnesses.iter().filter(|witness| !witness.alarm.is_empty()) {
        // A figure in it may change while the alarm stays the same.
        let sort = why.replace(|letter: char| letter.is_ascii_digit(), "");
        standing.extend([alarm(&format!("{name}\n{sort}"), format!("The witness {name} has an alarm: {why}"))]);
    }
    if let Some(pause @ (Pause::Outrun | Pause::Halted)) = replica.progress().pause {
        standing.extend([alarm(pause.advice(), format!("Nothing can be appended: {}.", pause.advice()))]);
    }
    for Damage { goal, goal_key, group, .. } in damage {
        let place = if goal_key.is_empty() { "The ledger's store" } else { "What the ledger has stored of a goal" };
        let (key, alert) =
            alarm(&format!("damage {goal_key}"), format!("{place} is damaged. `counterfoil status` says where."));
        standing.insert(key, Alert { goal: goal.clone(), group: group.clone(), ..alert });
    }
    for (_, row) in rows::scan(forest, HOLDS, INCIDENTS, |key| key.starts_with(INCIDENTS), usize::MAX)? {
        standing.extend(deadline(forest, rows::message(&row)?, replica.clock.timestamp())?);
    }
    let before = Position::load(forest)?.standing;
    Ok(Some(standing).filter(|standing| !standing.keys().eq(&before)))
}
