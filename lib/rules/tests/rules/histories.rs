//! The laws, over histories in which anybody appends anything at any time.

use std::collections::BTreeSet;

use counterfoil_proto::{
    event::{Ban, Ceiling, Ceilings, Decision, event::Kind},
    ledger::{StopRequest, Verdict},
};
use counterfoil_rules::Rule;
use counterfoil_views::Judged;
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::goal::*;

/// Events are named by their turns, so a parent may be earlier, later, the event itself or never there.
const TURNS: usize = 18;
const AGENTS: &[&str] = &["boss", "a", "b", "pat"];
const TOOLS: &[&str] = &["a", "b", "x_a", "rm"];

#[derive(Clone, Debug)]
enum Move {
    Append(String, Value),
    Ask(String, Value),
    Approve(String, &'static str),
    Limit(Vec<Ceiling>, Option<&'static str>),
    Price(&'static str),
    Settle(String, Option<String>),
    Stop(String),
    Erase(usize),
    Wait(i64),
}

fn sometimes<S: Strategy>(strategy: S) -> impl Strategy<Value = Option<S::Value>> {
    option::weighted(0.3, strategy)
}

fn id() -> impl Strategy<Value = String> {
    prop_oneof![3 => Just("o".to_owned()), 1 => Just(String::new()), 6 => (0..TURNS / 2).prop_map(|it| it.to_string()), 1 => (0..=TURNS).prop_map(|it| it.to_string())]
}

fn euros() -> impl Strategy<Value = String> {
    select(&["0 EUR", "1 EUR", "2 EUR", "4 EUR", "9 EUR", "1 USD"][..]).prop_map(String::from)
}

fn scope() -> impl Strategy<Value = Value> {
    let bounded = json!([{"action": "*", "bounds": [{"argument": "n", "range": {"max": "1"}}]}]);
    let limits = vec![
        json!({"allow": ["a", "boss"]}),
        json!({"allow": ["b", {"pattern": "a", "cap": "1 EUR"}]}),
        json!({"deny": ["rm"]}),
        json!({"intent": bounded}),
        json!({"budget": {"money": "5 EUR"}}),
        json!({"budget": {"money": "2 EUR"}}),
        json!({"budget": {"per_day": "3 EUR"}}),
        json!({"budget": {"per_call": "1 EUR"}}),
        json!({"budget": {"actions": 2}}),
        json!({"budget": {"tokens": 10}}),
        json!({"budget": {"time": "30s"}}),
        json!({"approval_threshold": "1 EUR"}),
        json!({"approvals": [{"action": "a", "unless": [{"argument": "n", "range": {"max": "0"}}]}]}),
        json!({"approvals": [{"action": "*", "people": 2}], "approvers": ["pat", "sam"]}),
        json!({"approvers": ["sam"]}),
        json!({"depth": 1}),
        json!({"contacts": []}),
        json!({"not_after": "2026-12-25T10:00:10Z"}),
    ];
    vec(select(limits), 0..4).prop_map(|limits| limits.into_iter().fold(json!({}), with))
}

fn ceilings() -> impl Strategy<Value = Vec<Ceiling>> {
    let ceiling = (select(&["*", "*", "boss", "a", "b"][..]), scope(), sometimes(select(TOOLS))).prop_map(
        |(agent, scope, tool)| {
            let capabilities = tool.map(|tool| json!([{"name": "a", "tools": [tool]}]));
            read(json!({"agent": agent, "scope": scope, "capabilities": capabilities}))
        },
    );
    vec(ceiling, 0..3)
}

fn limit() -> impl Strategy<Value = Move> {
    (ceilings(), option::weighted(0.2, select(AGENTS))).prop_map(|(ceilings, banned)| Move::Limit(ceilings, banned))
}

const MODELS: &[&str] = &["m", "m", "other", ""];
/// A token of `m` costs a quarter, and then a half.
const PRICES: &[&str] = &[
    "m = { input = '250000 EUR', output = '250000 EUR' }",
    "'*' = { input = '500000 EUR', output = '500000 EUR' }",
    "",
];

fn cost() -> impl Strategy<Value = Option<Value>> {
    let cost = (option::of(euros()), select(&[0, 0, 1, 8][..]), prop::bool::weighted(0.15));
    option::of(
        cost.prop_map(
            |(money, tokens, unbilled)| json!({"money": money, "input_tokens": tokens, "unbilled": unbilled}),
        ),
    )
}

fn arguments(event: Value, n: Option<u8>) -> Value {
    n.into_iter().fold(event, |event, n| content(event, "arguments", &format!(r#"{{"n":{n}}}"#)))
}

fn outcome() -> impl Strategy<Value = &'static str> {
    select(&["ok", "ok", "running", "running", "failed", "cancelled", "unspecified"][..])
}

fn kind() -> impl Strategy<Value = Value> {
    let guard = || option::weighted(0.15, select(&["allowed", "held", "denied"][..]));
    let names =
        (select(TOOLS), sometimes(Just("c1")), sometimes(select(TOOLS)), sometimes(select(TOOLS)), any::<bool>());
    let call = (names, outcome(), guard(), cost(), sometimes(euros()), sometimes(id()), option::of(0..3_u8)).prop_map(
        |((tool, call_id, capability, alias, mcp), outcome, decision, cost, most, approval, n)| {
            let said = json!({
                "tool": tool, "call_id": call_id, "capability": capability, "alias": alias, "mcp": mcp, "outcome": outcome,
                "decision": decision, "cost": cost, "max_cost": most, "approval": approval,
            });
            arguments(json!({"tool_call": said}), n)
        },
    );
    let states = || select(&["working", "completed", "returned", "failed", "rejected", "exhausted"][..]);
    let contract = sometimes(Just(json!({"fields": ["n"]})));
    let handover = (select(AGENTS), option::of(scope()), option::of(states()), guard(), cost(), sometimes(euros()), contract)
        .prop_map(|(name, scope, state, decision, cost, most, contract)| {
            let said = json!({"scope": scope, "state": state, "decision": decision, "cost": cost, "max_cost": most, "contract": contract});
            content(to(name, said), "task", "Do it.")
        });
    let update = (states(), cost(), select(&["{}", r#"{"n":1}"#][..])).prop_map(|(state, cost, result)| {
        content(json!({"handover_update": {"state": state, "cost": cost}}), "result", result)
    });
    let approval = (select(AGENTS), select(TOOLS), id()).prop_map(|(by, tool, request)| {
        json!({"approval": {"by": by, "decision": "allowed", "tool": tool, "request": request, "max_cost": "9 EUR"}})
    });
    prop_oneof![
        8 => call,
        5 => handover,
        3 => update,
        3 => (select(MODELS), outcome(), cost()).prop_map(|(model, outcome, cost)| json!({"step": {"operation": "chat", "model": model, "outcome": outcome, "cost": cost}})),
        1 => approval,
        1 => (select(AGENTS), option::of(scope())).prop_map(|(person, scope)| json!({"opened": {"person": person, "agent": agent("boss"), "scope": scope}})),
        2 => select(vec![
            json!({"closed": {"delivered": true}}),
            json!({"closed": {"delivered": false}}),
            json!({"stop": {"by": "pat", "grace": "1s"}}),
            json!({"message": {"to": {"name": "a"}}}),
        ]),
    ]
}

fn traced() -> impl Strategy<Value = Value> {
    prop_oneof![
        5 => Just(json!({})),
        2 => scope().prop_map(|scope| json!({"scope": scope})),
        1 => scope().prop_map(|scope| json!({"opening": {"person": "pat", "scope": scope}})),
        2 => select(AGENTS).prop_map(|to| json!({"handoff": {"to": [to]}})),
        1 => select(AGENTS).prop_map(|name| json!({"workflow": name})),
        1 => Just(json!({"by_agent": true})),
        2 => id().prop_map(|end| json!({"start_of": end})),
        2 => select(&["x", "y"][..]).prop_map(|library| json!({"instrumentation": library})),
        1 => select(&["call", "agent"][..]).prop_map(|likeness| json!({"unread": {"likeness": likeness}})),
        1 => Just(json!({"usage": {"input_tokens": 20}})),
    ]
}

/// Any event, which may be a span or name one, and may claim any time.
fn event() -> impl Strategy<Value = Value> {
    let time = sometimes(select(&[-400 * DAY, -DAY, 0, 3, 7, 12, 40, DAY, 400 * DAY][..]));
    let around = (
        sometimes(traced()),
        option::weighted(0.15, id()),
        sometimes(Just("other")),
        option::weighted(0.1, select(AGENTS)),
    );
    (kind(), around, time).prop_map(|(kind, (traced, span, source, agent), time)| {
        let event = with(kind, json!({"traced": traced, "span": span, "source": source, "agent": agent}));
        time.into_iter().fold(event, |event, time| at(time, event))
    })
}

fn request() -> impl Strategy<Value = Value> {
    let call =
        (select(TOOLS), euros(), sometimes(select(TOOLS)), option::of(0..3_u8)).prop_map(|(tool, most, alias, n)| {
            arguments(with(wish(tool, &most), json!({"tool_call": {"alias": alias}})), n)
        });
    let handover = (select(AGENTS), option::of(scope()), option::weighted(0.7, euros()), sometimes(euros())).prop_map(
        |(name, scope, most, price)| to(name, json!({"scope": scope, "max_cost": most, "cost": {"money": price}})),
    );
    let model = (select(MODELS), 0..9_u64, sometimes(euros()))
        .prop_map(|(model, tokens, most)| with(prompt(model, tokens, 0), json!({"step": {"max_cost": most}})));
    let around = (option::weighted(0.1, traced()), sometimes(id()), option::weighted(0.1, select(AGENTS)));
    (prop_oneof![4 => call, 2 => handover, 2 => model], around)
        .prop_map(|(kind, (traced, span, agent))| with(kind, json!({"traced": traced, "span": span, "agent": agent})))
}

/// The limits at its start, the opening's scope, and the moves.
type History = (Option<Move>, Option<Value>, Vec<Move>);

fn history(appends: u32, asks: u32) -> impl Strategy<Value = History> {
    let step = prop_oneof![
        appends => (id(), event()).prop_map(|(parent, event)| Move::Append(parent, event)),
        asks => (id(), request()).prop_map(|(parent, request)| Move::Ask(parent, request)),
        1 => (id(), select(&["pat", "sam"][..])).prop_map(|(request, by)| Move::Approve(request, by)),
        2 => limit(),
        1 => select(PRICES).prop_map(Move::Price),
        1 => (id(), option::of(euros())).prop_map(|(work, cost)| Move::Settle(work, cost)),
        1 => id().prop_map(Move::Stop),
        2 => (0..TURNS).prop_map(Move::Erase),
        1 => select(&[6, 600, DAY][..]).prop_map(Move::Wait),
    ];
    (option::of(limit()), option::weighted(0.85, scope()), vec(step, 1..TURNS))
}

/// Makes a move, if the ledger takes it. A request that is held is approved and made again.
fn play(goal: &mut Goal, turn: usize, step: &Move) {
    let id = turn.to_string();
    match step {
        Move::Append(parent, event) => {
            let event = goal.event(&id, parent, event.clone());
            if counterfoil_record::validate(&event).is_ok() {
                goal.record(event, false);
            }
        }
        Move::Ask(parent, request) => {
            let is_held = goal.try_ask(&id, parent, request.clone()).is_ok_and(|it| it.decision() == Decision::Held);
            if is_held && !turn.is_multiple_of(3) {
                ["pat", "sam"].into_iter().for_each(|by| drop(goal.answer(&id, by, Decision::Allowed)));
                drop(goal.try_ask(&id, parent, request.clone()));
            }
        }
        Move::Approve(request, by) => drop(goal.answer(request, by, Decision::Allowed)),
        Move::Limit(items, banned) => {
            let time = Some(goal.now());
            goal.limit(|limits| {
                limits.ceilings = vec![Ceilings { items: items.clone(), ..Ceilings::default() }];
                limits.bans = Vec::from_iter(banned.map(|agent| Ban { agent: agent.into(), time, ..Ban::default() }));
            });
        }
        Move::Price(prices) => *goal = std::mem::take(goal).priced(prices),
        Move::Settle(work, cost) => drop(goal.settle(work, cost.as_deref())),
        Move::Stop(branch) if !goal.records.is_empty() => {
            let order = StopRequest { branch: branch.clone(), reason: "why".into(), ..StopRequest::default() };
            drop(goal.act(|state, setting| state.stop(&order, setting)));
        }
        Move::Erase(index) if *index < goal.records.len() => goal.erase(*index),
        Move::Wait(seconds) => goal.clock += seconds,
        Move::Stop(_) | Move::Erase(_) => (),
    }
}

fn start(limits: Option<Move>, scope: Option<Value>) -> Goal {
    let mut goal = Goal::default().priced(PRICES[0]);
    limits.iter().for_each(|limits| play(&mut goal, 0, limits));
    scope.into_iter().fold(goal, |goal, scope| goal.open(json!({"scope": scope})))
}

/// Each breach that no event can answer, with the event that shows it unless that is the goal as a whole.
fn breaches(judged: &Judged) -> BTreeSet<(Option<u32>, Rule)> {
    let is_absence = |rule: &Rule| matches!(rule, Rule::Orphan | Rule::LeftOpen | Rule::StopUnanswered);
    let of_item = |item: &counterfoil_rules::tree::Item| {
        let event = (item.id > 0 && !item.fact.event.id.is_empty()).then_some(item.fact.event.index);
        judged.broken_by(item).filter(|rule| !is_absence(rule)).map(move |rule| (event, rule)).collect::<Vec<_>>()
    };
    judged.tree().items().iter().flat_map(of_item).collect()
}

fn shows(judged: &Judged, (event, rule): (Option<u32>, Rule)) -> bool {
    let tree = judged.tree();
    match event {
        Some(index) => judged.broken_by(&tree.items()[tree.item_of(index)]).any(|broken| broken == rule),
        None => judged.counts().contains_key(rule.name()),
    }
}

fn cases() -> u32 {
    std::env::var("PROPTEST_CASES").map_or(400, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), rng_seed: RngSeed::Fixed(73), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_later_event_or_erasure_clears_a_breach((limits, scope, moves) in history(20, 3)) {
        let (mut goal, mut seen) = (start(limits, scope), BTreeSet::new());
        for (turn, step) in moves.iter().enumerate() {
            play(&mut goal, turn, step);
            let judged = goal.judged();
            for breach in &seen {
                prop_assert!(shows(&judged, *breach), "turn {turn} cleared {breach:?}");
            }
            seen.extend(breaches(&judged));
        }
    }

    /// Others may append anything, also under the work and around it. They only do not report that work itself.
    #[test]
    fn work_that_was_allowed_never_fails_the_verdict((limits, scope, moves) in history(6, 12)) {
        let mut goal = start(limits, scope);
        moves.iter().enumerate().for_each(|(turn, step)| play(&mut goal, turn, step));
        let judged = goal.judged();
        for item in judged.tree().items() {
            let Some(course) = judged.tree().course(item) else { continue };
            let is_allowed = course.ruling().is_some_and(|decided| decided.decision() == Decision::Allowed);
            let is_untouched = course.settled.is_none() && match item.branch().map(|branch| &judged.tree().branches()[branch]) {
                Some(branch) => branch.children.is_empty() && branch.handed.updates.is_empty(),
                None => item.call().map_or(course.ended.is_none(), |call| call.reports().count() == 1),
            };
            // It has not ended, which a stop or a close may hold against it.
            let broken: Vec<Rule> = judged.broken_by(item).filter(|it| !matches!(it, Rule::StopUnanswered | Rule::LeftOpen)).collect();
            prop_assert!(!is_allowed || !is_untouched || broken.is_empty(), "event {} breaks {broken:?}", item.fact.event.index);
        }
    }

    #[test]
    fn a_runtime_that_only_does_what_is_allowed_passes((limits, scope, moves) in history(1, 20), ends in vec(option::of(0..3_i64), TURNS)) {
        let mut goal = start(limits, scope);
        for (turn, step) in moves.iter().enumerate().filter(|(_, step)| !matches!(step, Move::Append(..) | Move::Stop(_) | Move::Wait(_) | Move::Settle(..))) {
            let first = goal.state.size();
            play(&mut goal, turn, step);
            let judged = goal.continued();
            let item = (first < goal.state.size() && matches!(step, Move::Ask(..))).then(|| &judged.tree().items()[judged.tree().item_of(first)]);
            let Some(item) = item.filter(|item| judged.tree().span(item).is_some()) else { continue };
            let end = match (item.call(), item.step()) {
                (Some(call), _) => {
                    let most = call.reserved().money.sole();
                    let money = most.zip(ends[turn]).map(|(most, part)| json!({"micros": most.micros * part / 2, "currency": most.currency}));
                    crate::goal::call(&call.said.tool, json!({"cost": {"money": money}}))
                }
                (_, Some(asked)) => {
                    // The prices change while it runs.
                    goal = goal.priced(PRICES[turn % PRICES.len()]);
                    chat(&asked.model, asked.max_input_tokens * ends[turn].unwrap_or(2).unsigned_abs() / 2, 0)
                }
                _ => continue,
            };
            // It ends at once, as a budget of time may ask.
            goal.clock -= 1;
            goal.add(&format!("end-{turn}"), &turn.to_string(), end);
        }
        prop_assert_eq!(goal.fails(), "");
    }

    #[test]
    fn work_that_was_denied_fails_if_it_runs((limits, scope, moves) in history(6, 12)) {
        let mut goal = start(limits, scope);
        for (turn, step) in moves.iter().enumerate() {
            let first = goal.state.size();
            play(&mut goal, turn, step);
            let (Move::Ask(..), true) = (step, first < goal.state.size()) else { continue };
            let judged = goal.continued();
            let item = &judged.tree().items()[judged.tree().item_of(first)];
            if judged.tree().course(item).is_some_and(|course| course.decision() == Decision::Denied) {
                let end = item.call().map(|asked| call(&asked.said.tool, json!({}))).or(item.step().map(|_| chat("", 0, 0)));
                let end = end.unwrap_or(state("returned"));
                goal.add(&format!("end-{turn}"), &turn.to_string(), end);
                let judged = goal.judged();
                prop_assert!(judged.broken_by(&judged.tree().items()[judged.tree().item_of(first)]).next().is_some());
                prop_assert_eq!(judged.verdict(), Verdict::Fail);
            }
        }
    }

    #[test]
    fn a_goal_that_is_continued_is_judged_as_one_that_is_read_anew((limits, scope, moves) in history(20, 5)) {
        let mut goal = start(limits, scope);
        for (turn, step) in moves.iter().enumerate() {
            play(&mut goal, turn, step);
            let (continued, anew) = (goal.continued(), goal.judged());
            prop_assert_eq!(continued.whole().findings(), anew.whole().findings());
            prop_assert_eq!(continued.whole().nodes(), anew.whole().nodes());
        }
    }

    #[test]
    fn a_state_that_is_built_again_decides_alike((limits, scope, moves) in history(8, 10)) {
        let [mut kept, mut restarted] = [(); 2].map(|()| start(limits.clone(), scope.clone()));
        for (turn, step) in moves.iter().enumerate() {
            restarted.restart();
            [&mut kept, &mut restarted].into_iter().for_each(|goal| play(goal, turn, step));
        }
        let decisions = |goal: &Goal| -> Vec<_> {
            let kinds = goal.state.facts().iter().filter_map(|fact| fact.kind.clone());
            kinds.filter(|kind| matches!(kind, Kind::Decided(_) | Kind::Answered(_) | Kind::Settled(_))).collect()
        };
        prop_assert_eq!(decisions(&kept), decisions(&restarted));
    }

    #[test]
    fn no_reported_call_is_dropped((limits, scope, moves) in history(20, 3)) {
        let mut goal = start(limits, scope);
        moves.iter().enumerate().for_each(|(turn, step)| play(&mut goal, turn, step));
        let judged = goal.judged();
        let calls = judged.tree().items().iter().filter_map(|item| item.call());
        let shown: BTreeSet<u32> = calls.flat_map(|call| call.reports()).map(|report| report.event.index).collect();
        let reported = goal.state.facts().iter().filter(|fact| fact.call().is_some()).map(|fact| fact.event.index);
        prop_assert_eq!(shown, reported.collect());
    }
}
