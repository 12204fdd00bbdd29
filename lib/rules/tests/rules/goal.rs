//! A goal in memory, with a clock that ticks a second for each event, and short ways to write events.

use std::collections::BTreeSet;

use counterfoil_proto::{
    Timestamp,
    event::{Ban, Ceilings, Decided, Decision, Erased, Event, Limits, Money, Prices, Record, event::Kind},
    ledger::{AnswerRequest, SettleRequest, StopRequest, Verdict},
};
use counterfoil_record::{Fields, own_event, price::price_for, unsealed, validate};
use counterfoil_rules::{
    APPROVAL_TIME, GoalState, Options, Rule,
    decide::{Act, Mandate, Objection, Setting},
};
use counterfoil_traces::scopes::{ceilings_from_toml, prices_from_toml};
use counterfoil_views::{Judged, judge};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// 2026-12-25T10:00:00Z.
const START: i64 = 1_798_192_800;
pub const DAY: i64 = 24 * 60 * 60;
const LISTS: [&str; 10] =
    ["allow", "deny", "intent", "approvers", "contacts", "purposes", "one_of", "accepts", "read_only_for", "approvals"];

/// Reads JSON in which money may be text, a grant its pattern, and a list an array.
pub fn read<T: DeserializeOwned>(value: Value) -> T {
    fn expand(key: &str, value: Value) -> Value {
        match value {
            Value::String(text) if key == "allow" => json!({"pattern": text}),
            Value::String(text) => text.parse::<Money>().map_or(json!(text), |money| json!(money)),
            Value::Array(items) => {
                let items: Value = items.into_iter().map(|item| expand(key, item)).collect();
                if LISTS.contains(&key) { json!({"items": items}) } else { items }
            }
            Value::Object(fields) => {
                let said = fields.into_iter().filter(|(_, value)| !value.is_null());
                said.map(|(key, value)| (key.clone(), expand(&key, value))).collect()
            }
            other => other,
        }
    }
    serde_json::from_value(expand("", value)).unwrap()
}

/// `base` with the fields of `more`, at any depth.
pub fn with(mut base: Value, more: Value) -> Value {
    let (Value::Object(fields), true) = (more.clone(), base.is_object()) else { return more };
    for (key, value) in fields {
        base[&key] = with(base[&key].take(), value);
    }
    base
}

pub fn agent(name: &str) -> Value {
    json!({"name": name, "version": "1", "workload": format!("id/{name}")})
}

pub fn to(name: &str, more: Value) -> Value {
    json!({"handover": with(json!({"to": agent(name), "shape": "subagent"}), more)})
}

pub fn share(name: &str, money: &str) -> Value {
    to(name, json!({"scope": {"budget": {"money": money}}}))
}

pub fn call(tool: &str, more: Value) -> Value {
    json!({"tool_call": with(json!({"tool": tool, "outcome": "ok"}), more)})
}

pub fn paid(money: &str) -> Value {
    call("pay", json!({"cost": {"money": money}}))
}

/// A call that has not begun.
pub fn wish(tool: &str, most: &str) -> Value {
    json!({"tool_call": {"tool": tool, "max_cost": most}})
}

/// A model call that has not begun, with the most tokens in and out.
pub fn prompt(model: &str, input: u64, output: u64) -> Value {
    json!({"step": {"operation": "chat", "model": model, "max_input_tokens": input, "max_output_tokens": output}})
}

/// A model call that has ended.
pub fn chat(model: &str, input: u64, output: u64) -> Value {
    let cost = json!({"input_tokens": input, "output_tokens": output});
    json!({"step": {"operation": "chat", "model": model, "outcome": "ok", "cost": cost}})
}

/// `event`, naming the agent that acted.
pub fn by(agent: &str, event: Value) -> Value {
    with(event, json!({"agent": agent}))
}

pub fn state(state: &str) -> Value {
    json!({"handover_update": {"state": state}})
}

/// `event` as a span.
pub fn span(event: Value) -> Value {
    with(event, json!({"traced": {}}))
}

pub fn run(agent: &str) -> Value {
    span(json!({"handover": {"to": {"name": agent}, "state": "completed"}}))
}

/// `event`, claiming to have happened so many seconds after the start.
pub fn at(seconds: i64, event: Value) -> Value {
    with(event, json!({"time": Timestamp { seconds: START + seconds, nanos: 0 }}))
}

pub fn content(event: Value, name: &str, text: &str) -> Value {
    with(event, json!({"content": {name: text}}))
}

#[derive(Default)]
pub struct Goal {
    pub records: Vec<Record>,
    pub contents: Vec<Fields>,
    pub state: GoalState,
    pub mandate: Option<Mandate>,
    /// Seconds since the start.
    pub clock: i64,
    pub trust_claims: bool,
    /// As the ledger has them.
    pub limits: Limits,
    pub prices: Prices,
}

impl Goal {
    /// `pat` gives the goal to `boss`, in the event `o`.
    pub fn new(scope: Value) -> Self {
        Self::opened(json!({"scope": scope}))
    }

    pub fn opened(more: Value) -> Self {
        Self::default().open(more)
    }

    pub fn open(self, more: Value) -> Self {
        let opened =
            json!({"person": "pat", "agent": agent("boss"), "owner": "boss", "stoppers": ["pat"], "scope": {}});
        self.and("o", "", json!({"opened": with(opened, more)}))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp { seconds: START + self.clock, nanos: 0 }
    }

    pub fn after(mut self, seconds: i64) -> Self {
        self.clock += seconds;
        self
    }

    pub fn event(&mut self, id: &str, parent: &str, fields: Value) -> Event {
        self.clock += 1;
        read(with(json!({"goal": "g", "id": id, "parent": parent, "time": self.now()}), fields))
    }

    pub fn record(&mut self, event: Event, asked: bool) {
        let price = price_for(&self.prices, &event);
        let (record, fields) = unsealed(event);
        let record = Record { received_time: Some(self.now()), asked, price, ..record };
        self.contents.push(fields);
        self.state.push(record.clone(), &|index| self.contents[index as usize].clone());
        self.records.push(record);
    }

    pub fn add(&mut self, id: &str, parent: &str, fields: Value) {
        let event = self.event(id, parent, fields);
        validate(&event).unwrap();
        self.record(event, false);
    }

    pub fn and(mut self, id: &str, parent: &str, fields: Value) -> Self {
        self.add(id, parent, fields);
        self
    }

    pub fn closed(self) -> Self {
        self.and("end", "o", json!({"closed": {"met": true, "delivered": true}}))
    }

    /// Erases as the ledger does: the findings that rest on content are recorded first.
    pub fn erase(&mut self, index: usize) {
        let findings = self.state.findings_on_content(&|index| self.contents[index as usize].clone());
        let erased = Erased { events: vec![index as u32], findings, ..Erased::default() };
        self.record(own_event("g", self.state.size(), self.now(), Kind::Erased(Box::new(erased))), false);
        self.contents[index].values_mut().for_each(|value| *value = None);
        self.act(|state, setting| Ok(((), state.withdraw(setting)))).unwrap();
    }

    pub fn erased(mut self, index: usize) -> Self {
        self.erase(index);
        self
    }

    /// As a reader has it who may not see the content of that event.
    pub fn withheld(mut self, index: usize) -> Self {
        self.contents[index].values_mut().for_each(|value| *value = None);
        self
    }

    /// Does what the ledger does: asks the state, and records what that says.
    pub fn act<T>(
        &mut self,
        ask: impl FnOnce(&mut GoalState, Setting<'_>) -> Result<(T, Act), Objection>,
    ) -> Result<T, Objection> {
        let (now, records, contents) = (self.now(), &self.records, &self.contents);
        let events = |index: u32| records[index as usize].event.clone().unwrap();
        let contents = |index: u32| contents[index as usize].clone();
        let (answer, act) = ask(
            &mut self.state,
            Setting {
                prices: &self.prices,
                sender: &Default::default(),
                now,
                confirmed: now,
                lapse_after: APPROVAL_TIME,
                is_kept: false,
                events: &events,
                contents: &contents,
                salts: &|_, _| None,
                original: &counterfoil_rules::decide::Verbatim,
            },
        )?;
        act.request.into_iter().for_each(|event| self.record(event, true));
        act.events.into_iter().for_each(|event| self.record(event, false));
        if let Some((index, _)) = act.erased {
            self.contents[index as usize].values_mut().for_each(|value| *value = None);
        }
        Ok(answer)
    }

    pub fn try_ask(&mut self, id: &str, parent: &str, fields: Value) -> Result<Decided, Objection> {
        let (event, mandate) = (self.event(id, parent, fields), self.mandate.clone());
        Ok(self.act(|state, setting| state.authorize(&event, mandate.as_ref(), setting))?.decided.unwrap())
    }

    /// `allowed`, `held`, or the rule by which it is denied.
    pub fn ask(&mut self, id: &str, parent: &str, fields: Value) -> String {
        let decided = self.try_ask(id, parent, fields).unwrap();
        match decided.decision() {
            Decision::Allowed => "allowed".into(),
            Decision::Held => "held".into(),
            _ => decided.rule,
        }
    }

    /// The id of the answer's event.
    pub fn answer(&mut self, request: &str, by: &str, decision: Decision) -> Result<String, Objection> {
        let answer =
            AnswerRequest { request: request.into(), by: by.into(), decision: decision.into(), ..Default::default() };
        Ok(self.act(|state, setting| state.answer(&answer, setting))?.event.unwrap().id)
    }

    pub fn stopped(mut self, branch: &str) -> Self {
        self.clock += 1;
        let order = StopRequest { branch: branch.into(), by: "pat".into(), reason: "why".into(), ..Default::default() };
        self.act(|state, setting| state.stop(&order, setting)).unwrap();
        self
    }

    /// Changes the ledger's limits, and gives the goal its copy.
    pub fn limit(&mut self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.limits);
        self.record(own_event("g", self.state.size(), self.now(), Kind::Limits(self.limits.clone())), false);
    }

    /// With these ceilings for all groups, in place of any others.
    pub fn under(mut self, ceilings: &str) -> Self {
        let items = ceilings_from_toml(ceilings).unwrap();
        self.limit(|limits| limits.ceilings = vec![Ceilings { items, ..Ceilings::default() }]);
        self
    }

    /// With one more ban, which has 5 seconds of grace from now.
    pub fn banning(mut self, agent: &str, version: &str) -> Self {
        let (id, time) = (format!("ban-{}", self.limits.bans.len()), Some(self.now()));
        let ban = Ban { id, agent: agent.into(), agent_version: version.into(), time, ..Ban::default() };
        self.limit(|limits| limits.bans.push(ban));
        self
    }

    /// The branches that the bans stop now, by the ids of their handovers.
    pub fn enforce(&mut self) -> Vec<String> {
        let (bans, first) = (self.limits.bans.clone(), self.records.len());
        self.act(|state, setting| Ok(((), state.enforce(&bans, setting)?))).unwrap();
        let events = self.records[first..].iter().filter_map(|record| record.event.as_ref());
        events.filter(|event| matches!(event.kind, Some(Kind::Stopped(_)))).map(|event| event.parent.clone()).collect()
    }

    pub fn priced(mut self, prices: &str) -> Self {
        let (version, items) = (self.prices.version + 1, prices_from_toml(prices).unwrap());
        self.prices = Prices { version, items, ..Prices::default() };
        self
    }

    /// How many pieces of work were settled.
    pub fn settle(&mut self, work: &str, cost: Option<&str>) -> Result<usize, Objection> {
        let order: SettleRequest = read(json!({"work": work, "by": "pat", "reason": "crashed", "cost": cost}));
        Ok(self.act(|state, setting| state.settle(&order, setting))?.events.len())
    }

    /// The money that the whole goal has spent, and what is reserved beyond that.
    pub fn sums(&self) -> [String; 2] {
        let below = self.judged().totals(0).below.clone();
        [below.spent, below.outstanding].map(|it| it.money.amounts().iter().map(Money::to_string).collect())
    }

    /// Builds the state again from the records, as after a restart.
    pub fn restart(&mut self) {
        self.state = GoalState::default();
        for record in &self.records {
            self.state.push(record.clone(), &|index| self.contents[index as usize].clone());
        }
    }

    /// From the records, as a verifier would.
    pub fn judged(&self) -> Judged {
        let options = Options { trust_claims: self.trust_claims, ..Options::default() };
        judge(self.records.clone(), options, self.now(), &|index| self.contents[index as usize].clone())
    }

    /// From the state that has followed the goal, as the ledger would.
    pub fn continued(&mut self) -> Judged {
        self.state.judge(self.now(), &|index| self.contents[index as usize].clone()).into()
    }

    pub fn rules(&self, verdict: Verdict) -> BTreeSet<String> {
        let findings = self.judged().whole().findings().into_iter();
        findings.filter(|finding| finding.verdict() == verdict).map(|finding| finding.rule).collect()
    }

    /// The rules that are broken, in one line.
    pub fn fails(&self) -> String {
        Vec::from_iter(self.rules(Verdict::Fail)).join(" ")
    }

    /// Asserts that `rule` is broken, with these words, and no other is.
    #[track_caller]
    pub fn breaks(&self, rule: Rule, words: &str) {
        let findings = self.judged().whole().findings();
        assert_eq!(self.rules(Verdict::Fail), [rule.to_string()].into(), "{findings:?}");
        assert!(findings[0].message.contains(words) && !findings[0].events.is_empty(), "{findings:?}");
    }

    /// Asserts that nothing is broken, and that `rule` is not even in doubt.
    #[track_caller]
    pub fn keeps(&self, rule: Rule) {
        let findings = self.judged().whole().findings();
        assert!(findings.iter().all(|it| it.verdict() == Verdict::Unknown && it.rule != rule.name()), "{findings:?}");
    }

    /// Asserts that nothing is broken, and that `rule` is unknown.
    #[track_caller]
    pub fn doubts(&self, rule: Rule) {
        let findings = self.judged().whole().findings();
        assert!(self.rules(Verdict::Fail).is_empty(), "{findings:?}");
        assert!(self.rules(Verdict::Unknown).contains(rule.name()), "{findings:?}");
        assert_eq!(self.judged().score().verdict(), Verdict::Unknown);
    }
}
