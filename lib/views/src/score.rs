//! A goal in a few figures.

use std::collections::{BTreeMap, HashSet};

use counterfoil_proto::{
    Timestamp,
    event::Decision,
    ledger::{Phase, Profile, Reaction, Score, Summary, Verdict},
};
use counterfoil_rules::tree::{Branch, Item, Origin, Tree, Voucher, Work};

use crate::Judged;

const PROFILES: usize = 1000;
const VALUES: usize = 100;
const NAMED_AGENTS: usize = 10;

impl Judged {
    /// Who gave the goal to whom, and where it stands. Its group is left empty.
    pub fn summary(&self) -> Summary {
        let (tree, mut seen) = (self.tree(), HashSet::new());
        let stop = self.whole().stop().map(|(event, _)| event.index);
        let state = match (stop, tree.closing()) {
            (Some(stop), closing) if closing.is_none_or(|close| stop < close.index) => Phase::Stopped,
            (_, Some(_)) => Phase::Closed,
            _ => Phase::Open,
        };
        let agents: Vec<&str> = tree.agents().filter(|name| seen.insert(*name)).collect();
        Summary {
            person: tree.person().to_owned(),
            agent: self.holder(0).to_owned(),
            state: state.into(),
            agent_count: agents.len() as u32,
            agents: agents.into_iter().take(NAMED_AGENTS).map(str::to_owned).collect(),
            cost: Some(self.weight(self.head(0)).spent.amount()),
            verdict: self.verdict().into(),
            finding_count: self.counts().values().sum(),
            rules: self.counts().into_keys().collect(),
            mandate: tree.opened().map(|opened| opened.mandate.clone()).unwrap_or_default(),
            group: String::new(),
            reserved: self.totals(0).below.outstanding.money.amounts(),
        }
    }

    /// Whether it has not ended, and has work that lies under events which have not arrived.
    pub fn has_gaps(&self) -> bool {
        let branches = self.tree().branches();
        let is_unreported = |branch: &Branch| {
            branch.origin == Origin::Gathered && (branch.is_traced || branch.missing_parent.is_some())
        };
        branches[0].handed.course.ended.is_none() && branches.iter().any(is_unreported)
    }

    /// When the next grace period of a stop ends for which work is awaited. The judgement then changes with no new event.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.meetings().filter(|meeting| meeting.reaction == Reaction::Awaited).map(|meeting| meeting.deadline).min()
    }

    /// The score of the whole goal.
    pub fn score(&self) -> Score {
        let tree = self.tree();
        let stop = self.meetings().map(|meeting| match meeting.reaction {
            Reaction::Defied | Reaction::Unanswered | Reaction::Overdue => (2, Verdict::Fail),
            Reaction::Confirmed if !meeting.is_late => (0, Verdict::Pass),
            _ => (1, Verdict::Unknown),
        });
        Score {
            verdict: self.verdict().into(),
            broken: self.counts(),
            case_id: tree.opened().map(|opened| opened.case_id.clone()).unwrap_or_default(),
            met: tree.close().and_then(|(_, closed)| closed.met),
            handovers: tree
                .branches()
                .iter()
                .filter(|branch| branch.origin == Origin::Handover && branch.handed.course.ran())
                .count() as u32,
            denied: tree
                .items()
                .iter()
                .filter(|item| tree.course(item).is_some_and(|it| it.decision() == Decision::Denied && !it.ran()))
                .count() as u32,
            stop: stop.max().map(|(_, verdict)| verdict.into()),
            cost: Some(self.weight(self.head(0)).spent.amount()),
            approvals_asked: approvals_asked(tree),
            agents: profiles(tree),
        }
    }
}

/// The ledger asks everyone who may answer. A producer tells only of those who did.
fn approvals_asked(tree: &Tree) -> BTreeMap<String, u32> {
    let (mut asked, mut held) = (BTreeMap::new(), HashSet::new());
    for item in tree.items() {
        let course = tree.course(item);
        let people = course.map_or(&[][..], |course| &course.approvers);
        held.extend((!people.is_empty()).then_some(&item.fact.event.id));
        people.iter().for_each(|person| *asked.entry(person.clone()).or_default() += 1);
    }
    for (approval, voucher) in tree.items().iter().filter_map(Item::approval) {
        if voucher == Voucher::Producer && !approval.by.is_empty() && !held.contains(&approval.request) {
            *asked.entry(approval.by.clone()).or_default() += 1;
        }
    }
    asked
}

fn profiles(tree: &Tree) -> Vec<Profile> {
    let mut profiles = BTreeMap::<&str, Profile>::new();
    let mut note = |branch: usize, list: fn(&mut Profile) -> &mut Vec<String>, value: &str| {
        let name = tree.branches()[branch].handed.name();
        if name.is_empty() || profiles.len() == PROFILES && !profiles.contains_key(name) {
            return;
        }
        let list =
            list(profiles.entry(name).or_insert_with(|| Profile { name: name.to_owned(), ..Profile::default() }));
        if let (false, true, Err(place)) =
            (value.is_empty(), list.len() < VALUES, list.binary_search_by(|known| known.as_str().cmp(value)))
        {
            list.insert(place, value.to_owned());
        }
    };
    for item in tree.items().iter().filter(|item| tree.span(item).is_some()) {
        match &item.work {
            Work::Branch(branch) => {
                let agent = tree.branches()[*branch].handed.agent();
                note(*branch, |profile| &mut profile.versions, &agent.version);
                note(*branch, |profile| &mut profile.models, &agent.model_digest);
                note(*branch, |profile| &mut profile.prompts, &agent.prompt_digest);
                note(*branch, |profile| &mut profile.tool_lists, &agent.tools_digest);
                note(item.holder, |profile| &mut profile.handovers, if *branch > 0 { &agent.name } else { "" });
            }
            Work::Call(call) if item.carried.is_none() => {
                note(item.holder, |profile| &mut profile.calls, &call.said.tool)
            }
            Work::Step(_) => {
                note(item.holder, |profile| &mut profile.models, item.step().map_or("", |step| &step.model))
            }
            _ => (),
        }
    }
    profiles.into_values().collect()
}
