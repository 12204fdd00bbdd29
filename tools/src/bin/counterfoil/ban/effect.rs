//! What has become of the work that a ban stopped, goal by goal.

use std::io::{self, Write};

use counterfoil::{Error, Ledger};
use counterfoil_proto::ledger::{Flight, Goal, ListGoalsRequest, Node, Reaction, node::Kind};
use counterfoil_tlog::GoalKey;
use counterfoil_views::work_in_flight;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tonic::Code;

use crate::{
    output::{count, table},
    stop::{LOOK_AGAIN, Tally},
};

const GOALS_AT_ONCE: usize = 16;
const SHOWN_GOALS: usize = 40;
const SHOWN_WORK: usize = 3;

/// A goal in which the ban has stopped work.
#[derive(Serialize)]
pub struct Stopped {
    goal: String,
    key: String,
    /// The ids of the stopped branches' handovers. An empty one is the whole goal.
    branches: Vec<String>,
    /// The same branches as `#` and an index, which no agent can choose.
    #[serde(skip)]
    indexes: Vec<String>,
    work: Vec<Flight>,
    /// Why it could not be read. That hides no other goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// The branches among `nodes` that the ban with this `id` stopped, but for those inside another such: their ids and indexes.
fn stopped_branches(nodes: &[Node], id: &str) -> (Vec<String>, Vec<String>) {
    let (mut path, mut stopped) = (Vec::<usize>::new(), Vec::<Vec<usize>>::new());
    for (at, node) in nodes.iter().enumerate() {
        path.truncate(node.depth as usize);
        if matches!(&node.kind, Some(Kind::Stopped(stop)) if stop.ban == id) {
            stopped.push(path.clone());
        }
        path.push(at);
    }
    stopped.sort();
    stopped.dedup_by(|inner, outer| inner.starts_with(outer));
    let handover = |path: &Vec<usize>| nodes[*path.get(1..)?.last()?].event.as_ref();
    stopped
        .iter()
        .map(|path| handover(path).map(|it| (it.id.clone(), format!("#{}", it.index))).unwrap_or_default())
        .unzip()
}

impl Stopped {
    fn new(Goal { goal, key, .. }: Goal) -> Self {
        Self { goal, key, branches: Vec::new(), indexes: Vec::new(), work: Vec::new(), error: None }
    }

    async fn read(&mut self, ledger: &Ledger, ban: &str) -> Result<(), Error> {
        let (goal, mut work) = (format!("{}{}", GoalKey::PREFIX, self.key), Vec::new());
        if self.branches.is_empty() {
            (self.branches, self.indexes) = stopped_branches(&ledger.tree(&goal, "").await?.nodes, ban);
        }
        if self.branches.is_empty() {
            return Err(Error::Garbled("its tree shows no stop by this ban".into()));
        }
        for branch in &self.indexes {
            work.extend(ledger.in_flight(&goal, branch, None).await?);
        }
        self.work = work;
        Ok(())
    }

    fn is_awaited(&self) -> bool {
        self.error.is_none() && self.work.iter().any(|flight| flight.reaction() == Reaction::Awaited)
    }

    fn is_confirmed(&self) -> bool {
        self.error.is_none() && Tally::of(&self.work).confirmed == self.work.len()
    }

    fn row(&self) -> [String; 3] {
        if let Some(error) = &self.error {
            return [self.goal.clone(), "unknown".into(), error.clone()];
        }
        let name = |flight: &Flight| {
            let index = flight.event.as_ref().map_or(0, |event| event.index);
            format!("#{index} {}: {}", flight.agent, work_in_flight(flight))
        };
        let (tally, running) = (Tally::of(&self.work), self.work.iter().filter(|flight| flight.running));
        let more = (tally.running > SHOWN_WORK).then(|| format!("{} more", tally.running - SHOWN_WORK));
        let running: Vec<String> = running.take(SHOWN_WORK).map(name).chain(more).collect();
        [self.goal.clone(), format!("{} of {}", tally.confirmed, self.work.len()), running.join("; ")]
    }
}

pub struct Effect {
    /// Those that have not confirmed come first.
    pub goals: Vec<Stopped>,
    /// Whether the ban may have stopped, or may yet stop, more goals than these.
    pub is_incomplete: bool,
}

impl Effect {
    /// Waits until all work under the ban with this `id` has confirmed, or its grace period is over.
    pub async fn of(ledger: &Ledger, id: &str) -> Result<Self, Error> {
        let wanted = ListGoalsRequest { ban: id.into(), with_plain_traces: true, ..ListGoalsRequest::default() };
        let (goals, is_incomplete) = match ledger.all_goals(wanted.clone()).await {
            Err(Error::Ledger { code, .. }) if code == i32::from(Code::Unavailable) => {
                (ledger.all_goals(ListGoalsRequest { allow_stale: true, ..wanted }).await?, true)
            }
            goals => (goals?, false),
        };
        let mut goals: Vec<Stopped> = goals.into_iter().map(Stopped::new).collect();
        let mut open: Vec<&mut Stopped> = goals.iter_mut().collect();
        loop {
            let reads = stream::iter(&mut open).for_each_concurrent(GOALS_AT_ONCE, |goal| async move {
                goal.error = goal.read(ledger, id).await.err().map(|why| why.to_string());
            });
            reads.await;
            open.retain(|goal| goal.is_awaited());
            if open.is_empty() {
                break;
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        goals.sort_by_cached_key(Stopped::is_confirmed);
        Ok(Self { goals, is_incomplete })
    }

    pub fn tally(&self) -> Tally {
        Tally::of(self.goals.iter().flat_map(|goal| &goal.work))
    }

    pub fn is_confirmed(&self) -> bool {
        !self.is_incomplete && self.goals.iter().all(Stopped::is_confirmed)
    }

    pub fn describe(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.goals.is_empty() {
            table(out, ["GOAL", "CONFIRMED", "STILL RUNNING"], self.goals.iter().take(SHOWN_GOALS).map(Stopped::row))?;
            if self.goals.len() > SHOWN_GOALS {
                writeln!(out, "and {}, which --json lists", count(self.goals.len() - SHOWN_GOALS, "more goal"))?;
            }
            writeln!(out, "\nIt stopped work in {}. {}", count(self.goals.len(), "goal"), self.tally().summary())?;
        } else if !self.is_incomplete {
            writeln!(out, "It found no work to stop.")?;
        }
        let unread = self.goals.iter().filter(|goal| goal.error.is_some()).count();
        if unread > 0 {
            writeln!(out, "{} could not be read.", count(unread, "goal"))?;
        }
        if self.is_incomplete {
            writeln!(
                out,
                "The ledger has not reached every goal yet, and will stop the rest. Run this again to see them."
            )?;
        }
        Ok(())
    }
}
