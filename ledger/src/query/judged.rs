//! A goal's delegation tree, and what the rules say of it.

use std::cell::RefCell;

use counterfoil_forest::{self as forest, Error, Forest};
use counterfoil_proto::ledger::{GetTreeResponse, Goal, Verdict};
use counterfoil_record::{Contents, limits, read_record};
use counterfoil_rules::GoalState;
use counterfoil_views::{BadBranch, Judged, View};

use super::{Reader, goals::describe, kept::Reading};
use crate::{
    Cause, RequestError,
    storage::{
        EventReader, Location, Storage,
        disk::{Slot, damaged},
    },
};

impl Reading {
    /// Continues the goal with the tree `tree_id` up to so many `events`, and gives it to `ask`.
    pub fn consult<T>(
        &mut self,
        storage: &Storage,
        forest: &Forest,
        tree_id: u64,
        events: u32,
        ask: impl FnOnce(&mut GoalState, Contents<'_>) -> T,
    ) -> Result<T, Error> {
        let (Self { state, slots }, mut hashes) = (self, forest.tree(tree_id));
        let new = u64::from(state.size())..events.max(state.size()).into();
        let mut leaves = Vec::new();
        for index in new.clone() {
            let segment = hashes.segment(index)?;
            slots.push(Slot::in_segment(&segment, index)?);
            leaves.push(segment.leaf(index));
        }
        let reader = RefCell::new(EventReader::new(storage, forest));
        let at = |index: u32| Location { tree_id, index, slot: slots[index as usize] };
        let content = |index: u32| reader.borrow_mut().read(at(index), true)?.content().map_err(damaged);
        // The rules take reading to be infallible. What they say after a failure is thrown away.
        let failure = RefCell::new(None);
        let contents = |index| content(index).map_err(|error| failure.replace(Some(error))).unwrap_or_default();
        for (index, leaf) in new.zip(leaves) {
            let record = read_record(reader.borrow_mut().read_proven(at(index as u32), leaf, false)?.record);
            state.push(record.map_err(damaged)?, &contents);
        }
        let answer = ask(state, &contents);
        failure.into_inner().map_or(Ok(answer), Err)
    }
}

impl Reader {
    /// Gives `ask` the `goal`, with at least so many `events`. Only those that it has not read before are read.
    pub(crate) async fn consult<T: Send + 'static>(
        &self,
        goal: &forest::Goal,
        events: u32,
        ask: impl FnOnce(&mut GoalState, Contents<'_>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        // Every judgement passes here, however its goal was found.
        let (groups, asked) = (self.groups.clone(), goal.clone());
        if !groups.are_all() && !self.replica.with(move |_, forest| groups.has_goal(forest, &asked)).await? {
            return Err(Cause::NotFound.with("the ledger has no such goal"));
        }
        let (tree_id, kept_goals) = (goal.tree_id, self.kept_goals.clone());
        let mut kept = kept_goals.get(tree_id).lock_owned().await;
        // The ledger's own events may take a goal past its limit.
        let room = self.events_in_use.clone().acquire_many_owned(events.min(limits::GOAL_EVENTS as u32)).await;
        let room = room.map_err(|why| Cause::Internal.with(why.to_string()))?;
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                // A goal that fails half way is not put back.
                let (mut reading, _room) = (std::mem::take(&mut *kept), room);
                let answer = reading.consult(&replica.storage, forest, tree_id, events, ask)?;
                *kept = reading;
                kept_goals.put(tree_id, &kept);
                Ok(answer)
            })
            .await
    }

    /// The same with all the events that the goal has.
    pub(crate) async fn consult_all<T: Send + 'static>(
        &self,
        goal: &forest::Goal,
        ask: impl FnOnce(&mut GoalState, Contents<'_>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let tree_id = goal.tree_id;
        let events = self.replica.with_goal(goal.key, move |_, forest| forest.tree(tree_id).size()).await?;
        self.consult(goal, events as u32, ask).await
    }

    /// Judges the goal with this id or key, and gives `read` one branch of it, or all.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        name: &str,
        branch: String,
        read: impl FnOnce(Goal, &Judged, View<'_>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let found = self.find_latest(name).await?;
        let (described, now) = (found.clone(), self.replica.clock.timestamp());
        let goal =
            self.replica.with_goal(found.key, move |replica, forest| describe(replica, forest, &described)).await?;
        let answer = self.consult(&found, goal.events, move |state, contents| {
            let (goal, judged) = (Goal { events: state.size(), ..goal }, Judged::from(state.judge(now, contents)));
            judged.view(&branch).map(|view| read(goal, &judged, view))
        });
        answer.await?.map_err(|why| match why {
            BadBranch::Unknown(_) => Cause::NotFound.with(why.to_string()),
            _ => Cause::Invalid.with(why.to_string()),
        })
    }

    /// All the parts of the answer to `GetTree` as one.
    pub(crate) async fn tree(&self, name: &str, branch: String) -> Result<GetTreeResponse, RequestError> {
        self.read(name, branch, |goal, judged, view| {
            let (findings, unknown) =
                view.findings().into_iter().partition(|finding| finding.verdict() == Verdict::Fail);
            GetTreeResponse { goal: Some(goal), nodes: view.nodes(), score: Some(judged.score()), findings, unknown }
        })
        .await
    }
}
