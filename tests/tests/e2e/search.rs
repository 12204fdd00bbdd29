//! Searching goals, against a plain scan of their events and trees.

use std::collections::{BTreeMap, BTreeSet};

use counterfoil_proto::{
    event::{Event, event::Kind},
    ledger::ListEventsRequest,
};
use counterfoil_record::pattern::matches;
use serde_json::{Value, json};

use crate::{goal::*, world::*};

const GOALS: usize = 24;
const FILTERS: [&str; 24] = [
    "with_summary=true",
    "person=p1",
    "agent=desk",
    "agent=clerk-1",
    "agent=clerk-*",
    "agent=*-2",
    "agent_version=1",
    "agent=desk&agent_version=1",
    "agent=clerk-*&agent_version=9",
    "tool=bank.debit",
    "tool=*.read",
    "tool=bank",
    "subject=s2",
    "mandate=m0",
    "state=open",
    "state=closed",
    "state=stopped",
    "verdict=pass",
    "verdict=fail",
    "verdict=unknown",
    "rule=orphan",
    "rule=outside-scope",
    "rule=outside-scope&person=p0&agent=clerk-*",
    "rule=outside-intent&verdict=pass",
];

/// The goal with this number. Its remainders choose what is in it.
fn goal(n: usize) -> Vec<Event> {
    let id = &format!("g{n:02}");
    let scope = json!({"deny": {"items": ["bank.*"]}});
    let agent = json!({"name": "desk", "version": (n % 2).to_string(), "workload": "spiffe://example.org/desk"});
    let mut opened =
        json!({"person": format!("p{}", n % 3), "agent": agent, "owner": "desk", "stoppers": ["p0"], "scope": scope});
    opened["mandate"] = if n % 5 < 2 { format!("m{}", n % 5) } else { String::new() }.into();
    if n % 11 == 10 {
        opened["scope"].take();
    }
    let name = format!("clerk-{}", n % 4);
    let to = json!({"name": name, "version": (n % 10).to_string(), "workload": "spiffe://example.org/clerk"});
    let call = json!({"tool": format!("t{}.read", n % 2), "outcome": "ok", "cost": {"money": euros(n as u32)}});
    let step = json!({"model": "m", "cost": {"input_tokens": 10 * n, "output_tokens": 1}});
    let mut events = vec![
        event(id, "open", "", json!({"opened": opened})),
        event(id, "clerk", "open", json!({"handover": {"to": to, "shape": "subagent"}})),
        event(id, "read", "clerk", json!({"tool_call": call, "subjects": [format!("s{}", n % 7)]})),
        event(id, "think", "open", json!({"step": step})),
    ];
    events.extend(n.is_multiple_of(6).then(|| debit(id, "debit", "clerk", 5)));
    events.extend((n % 8 == 3).then(|| event(id, "early", "parent", json!({"tool_call": {"tool": "t.write"}}))));
    if n % 4 != 1 {
        events.push(event(id, "back", "clerk", json!({"handover_update": {"state": "returned"}})));
        events.extend(n.is_multiple_of(2).then(|| close(id)));
    }
    events
}

/// All that a goal has, as `FIELD=VALUE`, read without the index.
struct Scanned {
    id: String,
    terms: BTreeSet<String>,
    /// Names with their versions.
    agents: Vec<(String, String)>,
}

impl Scanned {
    fn read(world: &World, id: &str) -> Self {
        let (request, mut rpc) = (ListEventsRequest { goal: id.into(), ..Default::default() }, world.client().rpc());
        let (mut terms, mut agents, mut state) = (BTreeSet::new(), Vec::new(), None);
        for entry in run(rpc.list_events(request)).unwrap().into_inner().entries {
            let event = entry.event.unwrap();
            terms.extend(event.subjects.iter().map(|subject| format!("subject={subject}")));
            match event.kind.unwrap() {
                Kind::Opened(it) => {
                    terms.extend([format!("person={}", it.person), format!("mandate={}", it.mandate)]);
                    agents.extend(it.agent);
                }
                Kind::Handover(it) => agents.extend(it.to),
                Kind::ToolCall(it) => drop(terms.insert(format!("tool={}", it.tool))),
                Kind::Closed(_) => state = state.or(Some("closed")),
                Kind::Stopped(it) => {
                    state = state.or(event.parent.is_empty().then_some("stopped"));
                    terms.insert(format!("ban={}", it.ban));
                }
                _ => (),
            }
        }
        let tree = world.ledger_json(&format!("/v1/goals/{id}/tree"));
        terms.extend(rules(&tree["findings"]).into_iter().map(|rule| format!("rule={rule}")));
        terms.insert(format!("verdict={}", tree["verdict"].as_str().unwrap()));
        terms.extend([format!("state={}", state.unwrap_or("open")), "with_summary=true".into()]);
        Self { id: id.into(), terms, agents: agents.into_iter().map(|it| (it.name, it.version)).collect() }
    }

    fn fits(&self, filter: &str) -> bool {
        let value = |field: &str| filter.split('&').find_map(|part| part.strip_prefix(field)).unwrap_or("*");
        let has = |part: &str| part.starts_with("agent") || self.terms.iter().any(|term| matches(part, term));
        let is_wanted = |(name, version): &(String, String)| {
            matches(value("agent="), name) && matches(value("agent_version="), version)
        };
        filter.split('&').all(has) && self.agents.iter().any(is_wanted)
    }
}

fn ids(goals: &Value) -> Vec<String> {
    goals.as_array().into_iter().flatten().map(|goal| goal["goal"].as_str().unwrap().to_owned()).collect()
}

/// What a search finds on all its pages, each of which must have the count.
fn found(world: &World, filter: &str, order: &str) -> Vec<String> {
    let (mut all, mut counts, mut token) = (Vec::new(), Vec::new(), String::new());
    while counts.is_empty() || !token.is_empty() {
        let page = world
            .ledger_json(&format!("/v1/goals?{filter}&order={order}&with_count=true&page_size=5&page_token={token}"));
        all.extend(ids(&page["goals"]));
        counts.push(page["count"].clone());
        token = page["next_page_token"].as_str().unwrap_or_default().into();
    }
    let expected = all.len().to_string();
    assert!(counts.iter().all(|count| *count == expected), "{filter}: {counts:?} for {all:?}");
    all
}

/// Compares every filter with a scan, and gives what each finds.
fn compare(world: &World, filters: &[&str]) -> BTreeMap<String, Vec<String>> {
    let scanned =
        Vec::from_iter(ids(&world.ledger_json("/v1/goals")["goals"]).iter().map(|id| Scanned::read(world, id)));
    let compare = |filter: &&str| {
        let fitting = Vec::from_iter(scanned.iter().filter(|goal| goal.fits(filter)).map(|goal| goal.id.clone()));
        assert_eq!(found(world, filter, "oldest"), fitting, "{filter}");
        assert!(found(world, filter, "newest").iter().rev().eq(&fitting), "{filter}");
        ((*filter).to_owned(), fitting)
    };
    filters.iter().map(compare).collect()
}

#[test]
fn every_filter_finds_what_a_scan_finds_as_goals_change() {
    let world = World::new();
    world.record(&Vec::from_iter((0..GOALS).flat_map(goal)));
    world.alerts();
    let before = compare(&world, &FILTERS);
    let empty = Vec::from_iter(before.iter().filter(|(_, goals)| goals.is_empty()).map(|(filter, _)| filter));
    assert_eq!(empty, ["rule=outside-intent&verdict=pass", "state=stopped", "tool=bank"]);

    // A finding is answered, another is made, and a search that follows at once knows both.
    world.record(&[event("g03", "parent", "open", json!({"step": {}})), debit("g07", "debit", "open", 5)]);
    let at_once = ["rule=orphan", "rule=outside-scope"].map(|filter| found(&world, filter, "oldest"));
    assert_eq!(at_once, [&["g11", "g19"][..], &["g00", "g06", "g07", "g12", "g18"]]);
    let order = |route: &str, body: Value| {
        let request = http().post(format!("{}/v1/{route}", world.ledger.url)).body(body.to_string());
        let (status, answer) = send(request.header("content-type", "application/json"));
        serde_json::from_str::<Value>(&ok((status, String::from_utf8(answer).unwrap()))).unwrap()
    };
    order("goals/g15/stop", json!({"by": "p0", "reason": "enough", "grace": "3600s"}));
    let ban = json!({"agent": "clerk-1", "agent_version": "1", "by": "p0", "reason": "faulty", "grace": "3600s"});
    let ban = order("bans", ban)["ban"]["id"].as_str().unwrap().to_owned();
    world.alerts();
    let by_ban = format!("ban={ban}");
    let after = compare(&world, &[&FILTERS[..], &[&by_ban]].concat());
    assert_eq!([&after[&by_ban][..], &after["state=stopped"]], [&["g01", "g21"][..], &["g15"]]);
    assert_ne!(before["verdict=fail"], after["verdict=fail"]);

    let listed = |options: &str| ids(&json!(world.cli(&format!("goals --json {options}")).json_lines()));
    let flags = ["agent=desk&agent_version=1", "rule=orphan", "verdict=unknown", "subject=s2", "mandate=m0", &by_ban];
    for filter in flags {
        let options = format!("--{}", filter.replace('&', " --").replace('_', "-"));
        assert_eq!(listed(&options), after[filter], "{options}");
    }
    let middle = world.ledger_json("/v1/goals/g12")["first_seen"].take();
    assert_eq!(listed(&format!("--rule outside-scope --since {}", middle.as_str().unwrap())), ["g12", "g18"]);
    for (options, count) in [("--since 7d", GOALS), ("--until 1h", 0), ("--since 12h --tool bank.*", 5)] {
        assert_eq!(world.cli(&format!("goals --count {options}")).says(0, ""), format!("{count}\n"), "{options}");
    }
    world.cli("goals --long").says(0, "fail     outside-scope     g06");
    world.cli("goals --rule outside").says(2, "the rules are scope-widened");
    world.cli("goals --from witness --rule orphan").says(2, "ask the ledger");
    world.cli("gate --rule outside-scope --since 7d").says(1, "5 goals: 5 fail");

    world.authorize(&[event("g05", "ask", "open", json!({"tool_call": {"tool": "bank.debit"}}))], "").says(1, "denied");
    world.alerts();
    let mut sums = BTreeMap::<String, [u64; 4]>::new();
    for tally in world.ledger_json("/v1/overview")["tallies"].as_array().unwrap() {
        let figures = [&tally["findings"], &tally["denials"], &tally["money"][0]["micros"], &tally["tokens"]];
        let sum = sums.entry(tally["agent"].as_str().unwrap_or_default().into()).or_default();
        sum.iter_mut().zip(figures).for_each(|(sum, it)| *sum += it.as_str().map_or(0, |it| it.parse().unwrap()));
    }
    let spent = |clerk: u64| (clerk..GOALS as u64).step_by(4).sum::<u64>() * 1_000_000;
    let tokens = (0..GOALS as u64).map(|n| 10 * n + 1).sum();
    assert_eq!(sums["desk"], [1, 1, 0, tokens]);
    assert_eq!([sums["clerk-0"], sums["clerk-1"]], [[2, 0, spent(0), 0], [0, 0, spent(1), 0]]);
}

#[test]
fn a_goal_that_is_too_large_for_a_round_is_judged_too() {
    let (world, step) = (World::new(), event("large", "", "open", json!({"step": {}})));
    let mut events = vec![opening("large", small_debits())];
    events.extend((0..20_000).map(|n| Event { id: n.to_string(), ..step.clone() }));
    events.push(debit("large", "debit", "open", 500));
    world.record(&events);
    let alerts = world.alerts();
    assert_eq!(
        json!([alerts.len(), alerts[0]["rule"], alerts[0]["event"]["index"]]),
        json!([1, "outside-intent", 20_001])
    );
    assert_eq!(found(&world, "rule=outside-intent", "oldest"), ["large"]);
}

#[test]
fn a_goal_with_too_many_names_is_found_only_by_filters_on_those_and_never_for_another_subject() {
    let (world, call) = (World::new(), json!({"tool_call": {"tool": "t".repeat(257), "outcome": "ok"}}));
    let about =
        |n: usize| Event { subjects: vec![format!("s{n}")], ..event("full", &n.to_string(), "open", call.clone()) };
    world.record(&Vec::from_iter([opening("full", json!({}))].into_iter().chain((0..4200).map(about))));
    for is_indexed in [false, true] {
        let filters = ["tool=other", "subject=s4199", "agent=other", "subject=other"];
        assert_eq!(filters.map(|it| found(&world, it, "newest").len()), [1, 1, 0, 0], "{is_indexed}");
        world.alerts();
    }
    world.cli("export --subject other").says(0, "in 0 goals");
}
