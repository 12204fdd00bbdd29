//! Putting together what proves an offence to someone who does not trust this witness.

use counterfoil_forest::{Error, Forest, Tree};
use counterfoil_tlog::{
    Hash, Head, SignedCheckpoint, TlogProof,
    merkle::{self, Frontier, Nodes},
};

use crate::{
    alarms::{Alarm, Kind},
    ledger::Ledger,
    push::Push,
    writer::Offence,
};

/// The root log as a refused push would have made it.
struct Pushed<'a> {
    stored: Tree<'a>,
    push: &'a Push<'a>,
}

impl Nodes for Pushed<'_> {
    type Error = Error;

    fn node(&mut self, level: u32, index: u64) -> Result<Hash, Error> {
        let old_size = self.push.request.old_size;
        if (index + 1) << level <= old_size {
            self.stored.node(level, index)
        } else if level == 0 {
            Ok(self.push.growths[(index - old_size) as usize].0.leaf())
        } else {
            Ok(Hash::node(&self.node(level - 1, 2 * index)?, &self.node(level - 1, 2 * index + 1)?))
        }
    }
}

fn texts(hashes: &[Hash]) -> Vec<String> {
    hashes.iter().map(Hash::to_string).collect()
}

impl Ledger {
    pub fn accuse(&self, forest: &Forest, push: &Push<'_>, offence: Offence) -> Result<Alarm, Error> {
        let (tree_head, size) = (forest.last_tree_head()?, push.checkpoint.claim().size);
        let fork = |earlier: Option<&SignedCheckpoint>| {
            let earlier_size = earlier.map_or(0, |earlier| earlier.claim().size);
            let message = format!("its root log of size {size} is another history than the one of size {earlier_size}");
            Alarm::new(Kind::ForkedLog, message, earlier, &push.checkpoint)
        };
        let earlier = self.signed(&tree_head)?;
        match offence {
            Offence::ForkOfForgotten => {
                let frontier = texts(Frontier::load(&mut forest.log(), tree_head.size)?.peaks());
                Ok(Alarm { frontier, ..fork(self.memory.forgotten()) })
            }
            Offence::Fork => {
                let (mut log, common) = (forest.log(), size.min(tree_head.size));
                let frontier = texts(Frontier::load(&mut log, common)?.peaks());
                Ok(Alarm {
                    frontier,
                    consistency: texts(&log.consistency(common, tree_head.size)?),
                    ..fork(earlier.as_ref())
                })
            }
            Offence::Goal(at) => accuse_of_goal(forest, push, at, earlier.as_ref()),
        }
    }
}

fn accuse_of_goal(
    forest: &Forest,
    push: &Push<'_>,
    at: usize,
    earlier: Option<&SignedCheckpoint>,
) -> Result<Alarm, Error> {
    let ((head, leaves), old_size) = (&push.growths[at], push.request.old_size);
    let (mut frontier, mut position) = (Frontier::default(), None);
    if let Some(tree_id) = forest.tree_id(head.goal)? {
        let mut tree = forest.tree(tree_id);
        let size = tree.size()?;
        (frontier, position) = (Frontier::load(&mut tree, size)?, Some(tree.segment(size - 1)?.position));
    }
    // The push may have grown the goal honestly before it did not.
    for ((_, leaves), at) in push.growths[..at].iter().zip(old_size..).filter(|((other, _), _)| other.goal == head.goal)
    {
        leaves.iter().for_each(|leaf| frontier.push(*leaf, |_, _| ()));
        position = Some(at);
    }
    let before =
        position.map(|position| (Head { goal: head.goal, size: frontier.size(), root: frontier.root() }, position));

    let mut log = Pushed { stored: forest.log(), push };
    let prove = |(head, index): (Head, u64)| {
        let path = merkle::prove_inclusion(&mut log, index, push.checkpoint.claim().size)?;
        Ok(TlogProof { extra: head.encode().into(), index, path, checkpoint: push.checkpoint.clone() }.to_string())
    };
    let heads = before.into_iter().chain([(*head, old_size + at as u64)]).map(prove).collect::<Result<_, Error>>()?;
    let (goal, had, claimed) = (head.goal, frontier.size(), head.size);
    let (kind, message) = if claimed <= had {
        (Kind::ShrunkGoal, format!("goal {goal} had size {had}, and a new head gives it size {claimed}"))
    } else {
        (
            Kind::RewrittenGoal,
            format!(
                "goal {goal} had size {had}, and with the {} pushed leaves does not make its new head",
                leaves.len()
            ),
        )
    };
    Ok(Alarm {
        goal: Some(goal.to_string()),
        heads,
        frontier: texts(frontier.peaks()),
        ..Alarm::new(kind, message, earlier, &push.checkpoint)
    })
}
