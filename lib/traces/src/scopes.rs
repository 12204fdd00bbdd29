//! Scopes, ceilings and prices as people write them, in TOML or JSON: plain lists, and money and lengths of time as text.

use std::collections::BTreeMap;

use counterfoil_proto::{
    Duration, JsonSize, Timestamp,
    event::{
        self, ApprovalRule, ApprovalRules, Bound, Capability, Ceiling, Grant, Grants, Money, Names, Plan,
        PlannedAction, Price, Range, Scope, bound::Limit,
    },
    ledger::Refusal,
    time,
};
use counterfoil_record::{validate_ceiling, validate_price, validate_scope};
use serde::{Deserialize, de::DeserializeOwned};
use toml::Value;

/// A value that is written as text, or as whatever TOML makes of it without quotes.
#[derive(Deserialize)]
#[serde(try_from = "Value", bound = "T: FromText")]
struct Text<T>(T);

trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, &'static str>;
}

impl<T: FromText> TryFrom<Value> for Text<T> {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            Value::Datetime(time) => time.to_string(),
            Value::Array(_) | Value::Table(_) => return Err("write one value"),
        };
        T::from_text(&text).map(Self)
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        Ok(text.to_owned())
    }
}

impl FromText for Money {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        text.parse()
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        time::parse_duration(text).map(time::from_duration)
    }
}

impl FromText for Timestamp {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        time::parse_time(text).map(Into::into)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scope: in TOML a table such as [assistant], named after an agent")]
struct Declared {
    allow: Option<Vec<String>>,
    /// The most that one call may cost, by a pattern of `allow`.
    #[serde(default)]
    caps: BTreeMap<String, Text<Money>>,
    deny: Option<Vec<String>>,
    /// Bounds by argument, by action.
    intent: Option<BTreeMap<String, BTreeMap<String, Bounded>>>,
    budget: Option<Budget>,
    approval_threshold: Option<Text<Money>>,
    approvers: Option<Vec<String>>,
    depth: Option<u32>,
    not_before: Option<Text<Timestamp>>,
    not_after: Option<Text<Timestamp>>,
    data_policy: Option<DataPolicy>,
    contacts: Option<Vec<String>>,
    approvals: Option<Vec<Approval>>,
    approval_people: Option<u32>,
    /// Only a ceiling has these two.
    least_retention: Option<Text<Duration>>,
    capabilities: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { action = \"pay\", unless = { amount = { max = 1000 } } }")]
struct Approval {
    action: String,
    #[serde(default)]
    unless: BTreeMap<String, Bounded>,
    people: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table named after a model, with `input` and `output` for a million tokens")]
struct PerMillion {
    input: Text<Money>,
    output: Text<Money>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a value, a list of values, or { min = 0, max = 100 }")]
enum Bounded {
    Exact(Text<String>),
    OneOf(Vec<Text<String>>),
    Range(Ends),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ends {
    min: Option<Text<String>>,
    max: Option<Text<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { money = \"5 EUR\", tokens = 10000 }")]
struct Budget {
    money: Option<Text<Money>>,
    per_call: Option<Text<Money>>,
    per_day: Option<Text<Money>>,
    #[serde(default)]
    time_zone: String,
    tokens: Option<u64>,
    actions: Option<u64>,
    time: Option<Text<Duration>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DataPolicy {
    retention: Option<Text<Duration>>,
    training: Option<bool>,
    purposes: Option<Vec<String>>,
}

fn value<T>(text: Option<Text<T>>) -> Option<T> {
    text.map(|text| text.0)
}

fn names(items: Option<Vec<String>>) -> Option<Names> {
    items.map(|items| Names { items })
}

fn bound((argument, bounded): (String, Bounded)) -> Bound {
    let limit = match bounded {
        Bounded::Exact(exact) => Limit::Exact(exact.0),
        Bounded::OneOf(values) => Limit::OneOf(Names { items: values.into_iter().map(|text| text.0).collect() }),
        Bounded::Range(Ends { min, max }) => {
            Limit::Range(Range { min: value(min).unwrap_or_default(), max: value(max).unwrap_or_default() })
        }
    };
    Bound { argument, limit: Some(limit) }
}

impl Declared {
    fn ceiling(mut self, agent: String) -> Result<Ceiling, String> {
        let least_retention = value(self.least_retention.take());
        let capabilities =
            self.capabilities.take().into_iter().flatten().map(|(name, tools)| Capability { name, tools });
        let ceiling =
            Ceiling { agent, least_retention, capabilities: capabilities.collect(), scope: Some(self.scope()?) };
        validate_ceiling(&ceiling).map(|()| ceiling).map_err(in_words)
    }

    fn scope(mut self) -> Result<Scope, String> {
        if self.least_retention.is_some() || self.capabilities.is_some() {
            return Err("only a ceiling can have `least_retention` or `capabilities`".into());
        }
        let rule = |Approval { action, unless, people }| ApprovalRule {
            action,
            unless: unless.into_iter().map(bound).collect(),
            people,
        };
        let grant = |pattern: String| Grant { cap: value(self.caps.remove(&pattern)), pattern };
        let allow = self.allow.map(|patterns| Grants { items: patterns.into_iter().map(grant).collect() });
        if let Some(pattern) = self.caps.keys().next() {
            return Err(format!("caps: {pattern:?} is not in `allow`; add it there"));
        }
        let action = |(action, bounds): (String, BTreeMap<_, _>)| PlannedAction {
            action,
            bounds: bounds.into_iter().map(bound).collect(),
        };
        let scope = Scope {
            allow,
            deny: names(self.deny),
            intent: self.intent.map(|actions| Plan { items: actions.into_iter().map(action).collect() }),
            budget: self.budget.map(|Budget { money, per_call, per_day, time_zone, tokens, actions, time }| {
                event::Budget {
                    money: value(money),
                    per_call: value(per_call),
                    per_day: value(per_day),
                    time_zone,
                    tokens,
                    actions,
                    time: value(time),
                }
            }),
            approval_threshold: value(self.approval_threshold),
            approvers: names(self.approvers),
            depth: self.depth,
            not_before: value(self.not_before),
            not_after: value(self.not_after),
            data_policy: self.data_policy.map(|DataPolicy { retention, training, purposes }| event::DataPolicy {
                retention: value(retention),
                training,
                purposes: names(purposes),
            }),
            contacts: names(self.contacts),
            approvals: self.approvals.map(|rules| ApprovalRules { items: rules.into_iter().map(rule).collect() }),
            approval_people: self.approval_people,
        };
        checked(scope)
    }
}

fn in_words(refusal: Refusal) -> String {
    format!("{}: {}", refusal.field, refusal.message)
}

fn checked(scope: Scope) -> Result<Scope, String> {
    validate_scope(&scope).map(|()| scope).map_err(in_words)
}

/// The name in a table's heading, if TOML would take it for one name only in quotes, as it would `gpt-4.1` and `billing-*`.
fn unquoted_name(line: &str) -> Option<&str> {
    let name = line.trim_start().strip_prefix('[')?.split_once(']')?.0.trim();
    let is_bare = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    (!is_bare && !name.contains(['"', '\'', '['])).then_some(name)
}

/// What `read` makes of each table of `text`, given its name.
fn tables<T: DeserializeOwned, U>(text: &str, read: impl Fn(String, T) -> Result<U, String>) -> Result<Vec<U>, String> {
    let tables: BTreeMap<String, T> = toml::from_str(text).map_err(|why| {
        let before = why.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count();
        let advice = text.lines().nth(line).and_then(unquoted_name);
        let advice = advice.map(|name| format!("; if that is one name, write it in quotes: [{name:?}]"));
        format!("line {}: {}{}", line + 1, why.message(), advice.unwrap_or_default())
    })?;
    tables.into_iter().map(|(name, table)| read(name.clone(), table).map_err(|why| format!("{name}: {why}"))).collect()
}

/// One table for each agent, under its name.
pub fn from_toml(text: &str) -> Result<BTreeMap<String, Scope>, String> {
    let declared = tables(text, |agent, declared: Declared| Ok((agent, declared.scope()?)))?;
    if declared.is_empty() {
        return Err("it declares no scope; write a table such as [assistant] for each agent".into());
    }
    Ok(declared.into_iter().collect())
}

/// One table for each agent, under its name or a pattern.
pub fn ceilings_from_toml(text: &str) -> Result<Vec<Ceiling>, String> {
    tables(text, |agent, declared: Declared| declared.ceiling(agent))
}

/// One table for each model, under its name or a pattern.
pub fn prices_from_toml(text: &str) -> Result<Vec<Price>, String> {
    tables(text, |model, PerMillion { input, output }| {
        let price = Price { model, input: Some(input.0), output: Some(output.0), version: 0 };
        validate_price(&price).map(|()| price).map_err(in_words)
    })
}

/// One scope, with the same fields, or as an event has it.
pub(crate) fn from_json(json: &str) -> Result<Scope, String> {
    JsonSize::MESSAGE.check(json)?;
    match serde_json::from_str::<Declared>(json) {
        Ok(declared) => declared.scope(),
        Err(why) => counterfoil_proto::from_json(json).map_err(|_| why.to_string()).and_then(checked),
    }
}
