//! Whether each agent has an identity of its own, and is who its events say.

use std::collections::{BTreeSet, HashMap};

use counterfoil_proto::event::{Agent, Shape, event::Kind};
use counterfoil_record::{Fact, speaks_for};

use crate::{
    rule::{Breach, Rule},
    tree::{Found, Origin, Tree},
};

/// Who has taken part in a goal.
#[derive(Clone, Default)]
pub(crate) struct Identities {
    /// The agents that have acted, each with the index from which that was known. One whose handover was refused has not.
    agents: HashMap<String, u32>,
    /// The agents that events name as acting, whatever was decided.
    pub actors: BTreeSet<String>,
    /// The first branch with each workload identity.
    workloads: HashMap<String, usize>,
    has_submitters: bool,
}

impl Identities {
    /// Whether `name` was an agent of the goal before the event at `index`.
    pub fn is_agent(&self, name: &str, index: u32) -> bool {
        self.agents.get(name).is_some_and(|since| *since < index)
    }
}

impl Tree {
    /// Notes who acts in the item `at`, which has gone ahead.
    pub(crate) fn note_agents(&mut self, at: usize) {
        let item = &self.items[at];
        let since = if self.is_placed { item.fact.event.index } else { self.size().saturating_sub(1) };
        for name in
            item.branch().map(|branch| self.branches[branch].handed.name()).into_iter().chain([&*item.fact.agent])
        {
            if !name.is_empty() && !self.identities.agents.contains_key(name) {
                self.identities.agents.insert(name.to_owned(), since);
            }
        }
    }

    /// The branch of another agent that has the workload identity of `agent`, and the breach that this is.
    pub(crate) fn shared_identity(&self, agent: &Agent) -> Option<(usize, Breach)> {
        let (name, workload) = (&agent.name, &agent.workload);
        let other = *self.identities.workloads.get(workload).filter(|other| self.name(**other) != name)?;
        let message = format!("{name:.64} and {:.64} have one identity, {workload:.128}.", self.name(other));
        Some((other, Breach::broken(Rule::IdentityShared, message)))
    }

    pub(crate) fn check_workload(&mut self, at: usize) {
        let branch = &self.branches[at];
        let Some(agent) = branch.handed.said().to.as_ref().filter(|agent| !agent.workload.is_empty()) else { return };
        let allowed = branch.handed.course.allowed();
        if !self.identities.workloads.contains_key(&agent.workload) {
            self.identities.workloads.insert(agent.workload.clone(), at);
        } else if let Some((other, breach)) = self.shared_identity(agent) {
            let (mut item, mut also) = (branch.item, self.branches[other].item);
            // What the ledger allowed is not at fault for an identity that it could not know was taken.
            if allowed.is_some_and(|allowed| allowed.index < self.checked_before) {
                (item, also) = (also, item);
            }
            self.find(item, Some(self.items[also].fact.event.index), breach);
        }
    }

    /// Whether the sender of `fact` may write in `branch`. A handover is its giver's word, an update that of either side, and
    /// other work that of the holder. In a trace, an agent's span is its own word, and its process may have spans above that
    /// which only pass on a context.
    pub(crate) fn check_sender(&mut self, fact: &Fact, branch: usize) {
        self.identities.has_submitters |= !fact.submitter.is_empty();
        if !fact.agent.is_empty() && !self.identities.actors.contains(&fact.agent) {
            self.identities.actors.insert(fact.agent.clone());
        }
        let is_bare = fact.traced.as_ref().is_some_and(|traced| traced.handoff.is_none());
        let speakers = match &fact.kind {
            _ if fact.speaks_for.is_empty() || fact.traced.is_some() && !self.is_placed => return,
            Some(Kind::Step(step)) if is_bare && step.cost.is_none() => return,
            Some(Kind::HandoverUpdate(_)) => [branch, self.branches[branch].parent],
            _ => [branch; 2],
        };
        if speakers.iter().any(|speaker| speaks_for(&fact.speaks_for, self.branches[*speaker].handed.name())) {
            return;
        }
        let (index, sender, holder) = (fact.event.index, &fact.submitter, self.name(branch));
        if fact.traced.is_none() || !fact.agent.is_empty() || fact.handover().is_none() {
            let message = format!(
                "{sender:.128} wrote event {index} in the branch of {holder:.64}, and may not write as that agent."
            );
            return self.find(self.branches[branch].item, None, Breach::broken(Rule::IdentityUnverified, message));
        }
        // A call that carried the run is the giver's word, and is checked as such.
        let run = self.item_of(index);
        if self.items[run].via.is_none() {
            let message = "Only the agent that got a handover has reported it.";
            self.find(run, None, Breach::unknown(Rule::IdentityUnverified, message));
        }
    }

    pub(super) fn survey_identities(&self, found: &mut Vec<Found>) {
        let ran = || self.branches.iter().filter(|it| it.origin != Origin::Gathered && it.handed.course.ran());
        let first = ran().next().map(|branch| branch.handed.name());
        if ran().any(|branch| Some(branch.handed.name()) != first) {
            for branch in ran().filter(|branch| branch.handed.said().shape() != Shape::Remote) {
                if branch.handed.said().to.as_ref().is_some_and(|agent| agent.workload.is_empty()) {
                    let doubt = Breach::unknown(Rule::IdentityShared, "An agent states no `workload`.");
                    found.push(Found::new(branch.item, doubt));
                }
            }
        }
        if self.identities.has_submitters && !self.identities.workloads.is_empty() {
            self.survey_credentials(found);
        }
    }

    /// A sender that is no agent of the goal is a gateway or a collector, and says nothing either way.
    fn survey_credentials(&self, found: &mut Vec<Found>) {
        for item in self.items[1..].iter().filter(|item| self.is_placed || item.fact.traced.is_none()) {
            let Some(&sender) = self.identities.workloads.get(&item.fact.submitter) else { continue };
            let is_sender = |branch: usize| self.branches[branch].handed.agent().workload == item.fact.submitter;
            let allowed = self.course(item).and_then(|course| course.allowed());
            let was_unknown =
                allowed.is_some_and(|it| it.index < self.items[self.branches[sender].item].fact.event.index);
            let is_held = self.branches[item.holder].origin != Origin::Gathered;
            if is_held && !is_sender(item.holder) && !item.branch().is_some_and(is_sender) && !was_unknown {
                found.extend(self.span(item).map(|_| Found::new(item.id as usize, self.borrowed(item.holder, sender))));
            }
        }
    }

    /// Why `submitter` may not ask for work in `holder`, unless that is a handover `to` the submitter itself.
    pub(crate) fn borrowed_credential(&self, holder: usize, submitter: &str, to: Option<&Agent>) -> Option<Breach> {
        let sender = *self.identities.workloads.get(submitter)?;
        let agents =
            [Some(&*self.branches[holder].handed.agent()), to].map(|it| it.is_some_and(|it| it.workload == submitter));
        (!agents.contains(&true)).then(|| self.borrowed(holder, sender))
    }

    fn borrowed(&self, holder: usize, sender: usize) -> Breach {
        let (holder, sender) = (self.name(holder), self.name(sender));
        let message = format!("Work of {holder:.64} was reported with the credential of {sender:.64}.");
        Breach::broken(Rule::IdentityUnverified, message)
    }
}
