//! Turning verdicts into rows of the index and the feed, and committing those.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::{
    Timestamp,
    ledger::{Alert, Topic},
    time,
};
use counterfoil_record::text::word;
use counterfoil_tlog::GoalKey;
use prost::Message;

use super::{Judge, verdict::Verdict};
use crate::{
    Cause, RequestError,
    core::{Guarded, Pause},
    query::index::{Entry, Position, change_tallies, posting_key},
    storage::{
        disk::rows::{self, Changes, ENTRIES, FEED, PENDING, POSTINGS, REVISITS, SETTINGS},
        retirement,
    },
};

/// The rows of so many goals are worked out at the usual priority.
const FEW_GOALS: usize = 200;

/// What is to be stored together.
#[derive(Default)]
pub(super) struct Update {
    pub verdicts: Vec<Verdict>,
    /// The heads that have been followed.
    pub heads: Option<Range<u64>>,
    /// The tree ids of the goals that are too large for a round, and of those that are to be revisited at once.
    pub pending: Vec<u64>,
    pub to_revisit: Vec<u64>,
    /// The keys of the revisits that are done, and a time before which there are no others.
    pub revisited: Vec<Vec<u8>>,
    pub revisited_until: Option<u64>,
    /// The ids of the bans in force, if those have changed.
    pub swept: Option<Vec<String>>,
    /// The alarms and deadlines that stand, if those have changed.
    pub standing: Option<BTreeMap<u64, Alert>>,
}

/// The changes of one update, while they are worked out.
struct Draft<'a> {
    forest: &'a Forest,
    changes: Changes,
    position: Position,
    now: Timestamp,
    alerts: Vec<Alert>,
}

impl Draft<'_> {
    fn tell(&mut self, alert: Alert) {
        let alert = Alert { time: Some(self.now), ..alert };
        self.position.alerts += 1;
        self.changes.put(FEED, self.position.alerts.to_be_bytes(), alert.encode_to_vec());
        self.alerts.push(alert);
    }

    fn entry(&self, tree_id: u64) -> Result<Entry, Error> {
        rows::message(&self.changes.get(self.forest, ENTRIES, &tree_id.to_be_bytes())?.unwrap_or_default())
    }

    fn is_pending(&self, tree_id: u64) -> Result<bool, Error> {
        Ok(self.forest.get(PENDING, &tree_id.to_be_bytes())?.is_some())
    }

    /// A goal that has been retired since it was judged must not come back into the index.
    fn is_retired(&self, tree_id: u64) -> Result<bool, Error> {
        Ok(retirement(self.forest, tree_id)?.is_some())
    }

    fn make_pending(&mut self, tree_id: u64) {
        self.changes.put(PENDING, tree_id.to_be_bytes(), time::to_nanos(&self.now).to_be_bytes());
    }

    /// Stores `entry` in place of the `earlier` one. A revisit that is no longer needed keeps its row until its time has come, since
    /// every look for the next would otherwise step over its tombstone.
    fn put_entry(&mut self, tree_id: u64, earlier: &Entry, mut entry: Entry) {
        let is_coming = earlier.revisit > time::to_nanos(&self.now);
        if is_coming && earlier.revisit <= entry.revisit {
            entry.revisit = earlier.revisit;
        } else if entry.revisit > 0 {
            entry.revisit = entry.revisit.max(self.position.revisited);
            self.changes.put(REVISITS, [entry.revisit, tree_id].map(u64::to_be_bytes).as_flattened(), []);
        }
        self.changes.put(ENTRIES, tree_id.to_be_bytes(), entry.encode_to_vec());
    }

    fn add(&mut self, Verdict { goal, mut entry, conditions, decisions, .. }: Verdict) -> Result<(), Error> {
        let (tree_id, earlier) = (goal.tree_id, self.entry(goal.tree_id)?);
        // The other task may have come further with the goal meanwhile.
        if earlier.events > entry.events || self.is_retired(tree_id)? {
            return Ok(());
        }
        if self.is_pending(tree_id)? {
            match entry.summary.is_none() || self.forest.tree(tree_id).size()? == u64::from(entry.events) {
                true => self.changes.delete(PENDING, tree_id.to_be_bytes()),
                false => self.make_pending(tree_id),
            }
        }

        let mut told: BTreeSet<u64> = earlier.told.iter().chain(&entry.told).copied().collect();
        let decisions = decisions.into_iter().filter(|(index, _)| *index >= earlier.events).map(|(_, alert)| alert);
        let mut news: Vec<Alert> = decisions.collect();
        for (keys, alert) in conditions {
            news.extend(keys.iter().all(|key| !told.contains(key)).then_some(alert));
            told.extend(keys);
        }
        for alert in news {
            let goal = String::from_utf8_lossy(&goal.label).into_owned();
            self.tell(Alert { goal, group: entry.group.clone(), ..alert });
        }
        entry.told = told.into_iter().collect();

        for term in earlier.terms.iter().filter(|term| entry.terms.binary_search(term).is_err()) {
            self.changes.delete(POSTINGS, posting_key(term, tree_id));
        }
        for term in entry.terms.iter().filter(|term| earlier.terms.binary_search(term).is_err()) {
            self.changes.put(POSTINGS, posting_key(term, tree_id), []);
        }
        change_tallies(self.forest, &mut self.changes, &entry.group, &earlier.tallies, &entry.tallies)?;
        self.put_entry(tree_id, &earlier, entry);
        Ok(())
    }
}

impl Update {
    fn is_empty(&self) -> bool {
        let has_lists = self.verdicts.len() + self.pending.len() + self.to_revisit.len() + self.revisited.len() > 0;
        !has_lists && self.heads.is_none() && self.swept.is_none() && self.standing.is_none()
    }

    /// The rows, which hold only while the judge's position is as it is now, and the alerts among them.
    fn rows(self, forest: &Forest, now: Timestamp) -> Result<(Guarded, Vec<Alert>), Error> {
        let row = forest.get(SETTINGS, Position::KEY)?;
        let position = Position::decode_row(row.as_deref())?;
        let mut draft = Draft { forest, changes: Changes::default(), position, now, alerts: Vec::new() };
        self.revisited.into_iter().for_each(|key| draft.changes.delete(REVISITS, key));
        self.verdicts.into_iter().try_for_each(|verdict| draft.add(verdict))?;
        for tree_id in self.pending {
            if !draft.is_pending(tree_id)? && !draft.is_retired(tree_id)? {
                draft.make_pending(tree_id);
            }
        }
        for tree_id in self.to_revisit {
            if !draft.is_retired(tree_id)? {
                let earlier = draft.entry(tree_id)?;
                draft.put_entry(tree_id, &earlier, Entry { revisit: time::to_nanos(&now), ..earlier.clone() });
            }
        }
        if let Some(standing) = self.standing {
            let before = std::mem::replace(&mut draft.position.standing, standing.keys().copied().collect());
            let new = standing.into_iter().filter(|(key, _)| before.binary_search(key).is_err());
            new.for_each(|(_, alert)| draft.tell(alert));
        }

        let Draft { mut changes, mut position, alerts, .. } = draft;
        // A store that has been put back to an earlier state is followed from there.
        position.heads =
            self.heads.filter(|it| it.start <= position.heads).map_or(position.heads, |it| it.end.max(position.heads));
        position.revisited = position.revisited.max(self.revisited_until.unwrap_or(0));
        position.swept = self.swept.unwrap_or(position.swept);
        position.writes += 1;
        changes.put(SETTINGS, Position::KEY, position.encode_to_vec());
        Ok((Guarded { changes, table: SETTINGS, key: Position::KEY, row }, alerts))
    }
}

impl Judge {
    pub(super) async fn store(&self, update: Update) -> Result<(), RequestError> {
        if update.is_empty() {
            return Ok(());
        }
        let (replica, _alone) = (&self.replica, self.replica.indexing.lock().await);
        let is_heavy = update.verdicts.len() + update.to_revisit.len() > FEW_GOALS;
        let (guarded, alerts) =
            replica.yielding(is_heavy, move |replica, forest| update.rows(forest, replica.clock.timestamp())).await?;
        if replica.progress().pause == Some(Pause::Halted) {
            // Such a ledger makes no commit, and none follows it.
            replica.with(move |_, forest| guarded.changes.write(forest)).await?;
        } else if !self.intake.write(guarded).await? {
            return Err(Cause::Unavailable.with("another ledger has judged meanwhile"));
        }
        for alert in &alerts {
            let (topic, goal_key) =
                (alert.topic(), Some(&alert.goal).filter(|id| !id.is_empty()).map(|id| GoalKey::of(id)));
            replica.counts.note_alert(topic, &alert.rule);
            if topic != Topic::Alarm {
                let goal_key = goal_key.map(tracing::field::display);
                tracing::info!(topic = word(topic), rule = alert.rule, goal_key, "the feed has a new alert");
            }
        }
        if !alerts.is_empty() {
            replica.alerted.send_replace(());
        }
        Ok(())
    }
}
