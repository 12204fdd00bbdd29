//! What a trace leaves unsaid. A span tells what ran and inside what. Which spans are the same call or the same agent, and
//! who passed control to whom, shows only when they are seen together. So [`place`] works that out from all of a goal's
//! events, whatever the order of their arrival. It changes copies, and every call that was reported is in its result.

mod calls;
mod flat;
mod gaps;
mod generations;
mod handoffs;
mod labels;
mod links;
mod marks;
mod offers;
mod owners;
mod placing;
mod proxied;
mod records;
mod runs;
mod starts;
mod tokens;
mod tops;
mod turns;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

pub use calls::{Layer, is_same_call};
use counterfoil_proto::{
    Timestamp,
    event::{Event, Handover, Step, ToolCall, Traced, event::Kind},
    ledger::Inference,
};
use counterfoil_record::Fact;
pub use generations::{GENERATION, GENERATION_AFTER_APPROVAL};
pub use links::{Parent, Top};
pub use marks::{FLAT_WORKFLOW, LOGGED, NAMELESS_RUN, UNNAMED, UNSURE_CALL, state_of};
pub use records::is_log_record;
pub use tops::SoleAgent;
pub use turns::REST_OF_TURN;

/// Whether `event` is a span that says nothing of any agent or tool. A goal of these alone has no tree to speak of.
pub fn is_plain_span(event: &Event) -> bool {
    is_plain(event.kind.as_ref(), &event.agent, event.traced.as_deref())
}

/// The same for an event as it is judged.
pub fn is_plain_fact(fact: &Fact) -> bool {
    is_plain(fact.kind.as_ref(), &fact.agent, fact.traced.as_deref())
}

fn is_plain(kind: Option<&Kind>, agent: &str, traced: Option<&Traced>) -> bool {
    let says_nothing = |traced: &Traced| {
        let is_in_graph = traced.graph.as_ref().is_some_and(|graph| graph.level > 0);
        traced.workflow.is_empty() && traced.unread.is_none() && traced.tool_use.is_none() && !is_in_graph
    };
    // An agent that is only created has not acted.
    matches!(kind, Some(Kind::Step(step)) if agent.is_empty() || step.operation == "create_agent")
        && traced.is_some_and(says_nothing)
}

/// What was worked out about one handover.
#[derive(Clone, Copy, Default)]
pub struct Inferred {
    /// How its giver was found, if no parent links lead there.
    pub how: Inference,
    /// It gives control back to an agent above it, whose work goes on in that agent's own branch.
    pub is_back: bool,
    /// The end of the runs that continued it, and of those that it handed off to.
    pub until: Option<Timestamp>,
}

/// Where each of a goal's events lies. Events are known by their indexes.
#[derive(Default)]
pub struct Placement {
    /// The events. A workflow that is an agent has become a handover, and a run that only continues another a step.
    pub facts: Vec<Arc<Fact>>,
    /// The parent of each. They make no cycle.
    pub parents: Vec<Parent>,
    /// All of them in order of time.
    pub order: Vec<usize>,
    /// What was worked out about handovers.
    pub handovers: HashMap<usize, Inferred>,
    /// For a call, the spans around it and inside it that report it too, as they arrived.
    pub spans: HashMap<usize, Vec<Arc<Fact>>>,
    /// All those spans, which are no work of their own.
    pub repeats: HashMap<usize, Layer>,
    /// The calls that an agent may have made whose span is unread, or who has none, and those that may lie in another
    /// branch of their agent.
    pub unowned: HashSet<usize>,
    /// The agent that stands in for a missing opening.
    pub sole_agent: Option<SoleAgent>,
    /// The agents that hold work which no handover starts.
    pub holders: HashMap<Top, String>,
}

#[derive(Default)]
struct Trace {
    facts: Vec<Arc<Fact>>,
    parents: Vec<Parent>,
    order: Vec<usize>,
    opening: Option<usize>,
    /// For an event, the span that it names, where that has arrived and still waits for those above it.
    waiting_spans: HashMap<usize, usize>,
    handovers: HashMap<usize, Inferred>,
    spans: HashMap<usize, Vec<Arc<Fact>>>,
    repeats: HashMap<usize, Layer>,
}

/// Places a goal's `facts`, of which the one at `opening` is its first opening.
pub fn place(facts: &[Arc<Fact>], opening: Option<usize>) -> Placement {
    let mut by_id: HashMap<&str, usize> = facts.iter().enumerate().rev().map(|(at, it)| (&*it.event.id, at)).collect();
    let ended = starts::pair_with_ends(facts, &mut by_id);
    let mut order: Vec<usize> = (0..facts.len()).collect();
    order.sort_by_key(|at| facts[*at].rank());
    let parents = links::parents(facts, &by_id, opening);
    let mut trace = Trace { facts: facts.to_vec(), parents, order, opening, ..Trace::default() };
    let mut unowned = HashSet::new();
    if facts.iter().any(|fact| fact.traced.is_some() || !fact.span.is_empty()) {
        // Each step leaves the parents without a cycle.
        trace.complete_starts(&ended);
        trace.place_under_spans(&by_id);
        let misplaced = trace.place_by_agent();
        trace.join_turns();
        trace.join_records();
        trace.mark_inner_calls();
        trace.doubt_denials();
        trace.clear_gaps_of_callers();
        trace.find_repeated_calls();
        trace.count_model_calls_once();
        trace.count_twins_once();
        trace.count_spans_in_steps_once();
        trace.count_agents_tokens();
        trace.promote_generations();
        trace.find_graphs();
        trace.find_agents();
        trace.fold_runs(|holder| holder.traced.is_some());
        trace.follow_handoffs();
        trace.promote_workflows();
        trace.pass_scopes_down();
        trace.fold_runs(|holder| holder.traced.is_none());
        trace.clear_wrappers();
        trace.clear_echoes();
        unowned = trace.unowned_calls();
        unowned.extend(misplaced);
    }
    let tops = trace.tops();
    let (sole_agent, mut holders) = (trace.sole_agent(&tops).filter(|_| opening.is_none()), trace.holders(&tops));
    holders.extend(trace.talker(&tops).map(|name| (Top::Root, name)));
    let Trace { facts, parents, order, handovers, spans, repeats, .. } = trace;
    Placement { facts, parents, order, handovers, spans, repeats, unowned, sole_agent, holders }
}

impl Trace {
    fn parent(&self, at: usize) -> Option<usize> {
        self.parents[at].ok()
    }

    /// The span that the fact names as lying around it, whether it has been put under that or not.
    fn named_span(&self, at: usize) -> Option<usize> {
        let under = self.parent(at).filter(|up| self.facts[*up].event.id == self.facts[at].span);
        under.or_else(|| self.waiting_spans.get(&at).copied())
    }

    /// Our own copy of a fact.
    fn edit(&mut self, at: usize) -> &mut Fact {
        Arc::make_mut(&mut self.facts[at])
    }

    fn traced(&self, at: usize) -> Option<&Traced> {
        self.facts[at].traced.as_deref()
    }

    /// The handover, if the fact is a span of an agent's run.
    fn run(&self, at: usize) -> Option<&Handover> {
        self.traced(at).and(self.facts[at].handover())
    }

    /// The name of the agent whose branch the fact starts.
    fn agent(&self, at: usize) -> Option<&str> {
        let agent = match self.facts[at].kind.as_ref()? {
            Kind::Handover(handover) => &handover.to,
            Kind::Opened(opened) if self.opening == Some(at) => &opened.agent,
            _ => return None,
        };
        Some(agent.as_ref().map_or("", |agent| &agent.name))
    }

    fn call(&self, at: usize) -> Option<&ToolCall> {
        self.facts[at].call()
    }

    fn tool(&self, at: usize) -> Option<&str> {
        self.call(at).map(|call| call.tool.as_str())
    }

    /// Whether the fact starts a branch or is a call.
    fn is_work(&self, at: usize) -> bool {
        self.agent(at).is_some() || self.tool(at).is_some()
    }

    fn workflow(&self, at: usize) -> Option<&str> {
        let name = self.traced(at).map(|traced| traced.workflow.as_str()).filter(|name| !name.is_empty());
        name.filter(|_| matches!(self.facts[at].kind, Some(Kind::Step(_))))
    }

    /// The facts that `is_wanted`, in order of time.
    fn in_order(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        self.order.iter().copied().filter(|at| is_wanted(*at)).collect()
    }

    /// All facts, each after its parent, and otherwise in order of time.
    fn top_down(&self) -> Vec<usize> {
        let (mut order, mut is_met) = (Vec::with_capacity(self.facts.len()), vec![false; self.facts.len()]);
        for &start in &self.order {
            let (from, mut next) = (order.len(), Some(start));
            while let Some(at) = next.filter(|at| !std::mem::replace(&mut is_met[*at], true)) {
                order.push(at);
                next = self.parent(at);
            }
            order[from..].reverse();
        }
        order
    }

    /// For each fact, the nearest one above it that `is_wanted`.
    fn nearest(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Option<usize>> {
        let mut nearest = vec![None; self.facts.len()];
        for at in self.top_down() {
            nearest[at] = self.parent(at).and_then(|up| if is_wanted(up) { Some(up) } else { nearest[up] });
        }
        nearest
    }

    /// For each fact, whether its parents lead to the top of the goal.
    fn rooted(&self) -> Vec<bool> {
        let mut is_rooted = vec![false; self.facts.len()];
        for at in self.top_down() {
            is_rooted[at] = self.parents[at].map_or_else(|top| top == Top::Root, |up| is_rooted[up]);
        }
        is_rooted
    }

    /// Makes a plain step of a span that another event stands for. What lies under it stays there.
    fn demote(&mut self, at: usize) {
        let fact = self.edit(at);
        let cost = fact.handover().and_then(|run| run.cost.clone());
        fact.kind = Some(Kind::Step(Step { cost, ..Step::default() }));
        if let Some(traced) = &mut fact.traced {
            (traced.workflow, traced.scope) = (String::new(), None);
        }
    }

    /// When a run ended, with all that is known to continue it.
    fn end(&self, at: usize) -> Option<Timestamp> {
        let event = &self.facts[at].event;
        self.handovers.get(&at).and_then(|known| known.until).max(event.end_time).or(event.time)
    }

    fn prolong(&mut self, at: usize, to: usize) {
        let until = self.end(at).max(self.end(to));
        self.handovers.entry(at).or_default().until = until;
    }
}
