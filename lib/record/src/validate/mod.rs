//! Whether an event is well formed. Whether it keeps the rules is not asked here: an event that breaks one is evidence.

mod orders;

use counterfoil_proto::{
    Duration, Timestamp,
    event::{bound::Limit, event::Kind, *},
    ledger::Refusal,
};
use jiff::tz::TimeZone;
pub use orders::{validate_ban, validate_ceiling, validate_ceilings, validate_price, validate_prices};

use crate::{limits, malformed, signatures::is_envelope, too_large};

/// Ids that start with this are the ledger's own.
const RESERVED_PREFIX: &str = counterfoil_tlog::GoalKey::PREFIX;
/// The years 1 to 9999, which RFC 3339 can write.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=Timestamp::MAX_SECONDS;

type Checked = Result<(), Refusal>;

/// Checks an event that a producer sent. Whatever passes can be stored, and written as JSON.
pub fn validate(event: &Event) -> Checked {
    within("goal", validate_id(&event.goal))?;
    within("id", validate_id(&event.id))?;
    if !event.parent.is_empty() {
        within("parent", identifier(&event.parent))?;
    }
    if !event.span.is_empty() {
        within("span", identifier(&event.span))?;
    }
    optional("traced", &event.traced, |traced| {
        optional("scope", &traced.scope, scope)?;
        optional("unread", &traced.unread, |unread| known::<Likeness>("likeness", unread.likeness))?;
        known::<Gap>("gap", traced.gap)?;
        optional("opening", &traced.opening, |opened| optional("scope", &opened.scope, scope))
    })?;
    required("time", &event.time, timestamp)?;
    optional("end_time", &event.end_time, timestamp)?;
    content(event)?;
    match &event.kind {
        Some(Kind::ToolCall(call)) => within("tool_call", tool_call(call)),
        Some(Kind::Step(given)) => within("step", step(given)),
        Some(Kind::Handover(given)) => within("handover", handover(given)),
        Some(Kind::HandoverUpdate(update)) => {
            within("handover_update", known::<State>("state", update.state).and(optional("cost", &update.cost, cost)))
        }
        Some(Kind::Message(sent)) => {
            within("message", required("to", &sent.to, agent).and(known::<Shape>("shape", sent.shape)))
        }
        Some(Kind::Opened(opened)) => {
            within("opened", required("agent", &opened.agent, agent).and(optional("scope", &opened.scope, scope)))
        }
        Some(Kind::Approval(given)) => within("approval", approval(given)),
        Some(Kind::Stop(stop)) => {
            within("stop.ban", ensure(stop.ban.is_empty(), "only the ledger itself stops work for a ban"))?;
            within("stop", optional("grace", &stop.grace, validate_grace))
        }
        Some(Kind::Closed(_)) => Ok(()),
        Some(Kind::Signed(given)) => within("signed", signed(event, given)),
        Some(
            Kind::Decided(_)
            | Kind::Answered(_)
            | Kind::Stopped(_)
            | Kind::Erased(_)
            | Kind::HoldPlaced(_)
            | Kind::HoldLifted(_)
            | Kind::Incident(_)
            | Kind::Issued(_)
            | Kind::Disclosed(_)
            | Kind::Limits(_)
            | Kind::Directive(_)
            | Kind::Settled(_)
            | Kind::Overdrawn(_)
            | Kind::Retired(_),
        ) => Err(malformed("kind", "only the ledger itself records an event of this kind")),
        None => Err(malformed(
            "kind",
            "one of opened, handover, handover_update, tool_call, step, message, approval, stop or closed is required",
        )),
    }
}

/// Checks who gives the ledger an order, and why, if it needs a reason.
pub fn validate_order(by: &str, reason: Option<&str>) -> Checked {
    within("by", identifier(by))?;
    let explained = |reason: &str| named(reason.trim()).and(at_most(reason.len(), "bytes", limits::REASON_BYTES));
    within("reason", reason.map_or(Ok(()), explained))
}

/// An event of the ledger's own, for position `index` of `goal`. No producer can have taken its id.
pub fn own_event(goal: &str, index: u32, now: Timestamp, kind: Kind) -> Event {
    let name = match kind {
        Kind::Decided(_) => "decision",
        Kind::Answered(_) => "answer",
        Kind::Stopped(_) => "stop",
        Kind::Erased(_) => "erasure",
        Kind::Incident(_) => "incident",
        Kind::Issued(_) => "extract",
        Kind::Disclosed(_) => "disclosure",
        Kind::Limits(_) => "limits",
        Kind::Directive(_) => "directive",
        Kind::Settled(_) => "settlement",
        Kind::Overdrawn(_) => "overdraft",
        Kind::Retired(_) => "retirement",
        _ => "hold",
    };
    let id = format!("{RESERVED_PREFIX}{name}-{index}");
    Event { goal: goal.to_owned(), id, time: Some(now), kind: Some(kind), ..Event::default() }
}

fn content(event: &Event) -> Checked {
    let fields = event.content.len() + event.binary_content.len();
    if fields > limits::CONTENT_FIELDS {
        return Err(too_large("content", fields, "fields", limits::CONTENT_FIELDS));
    }
    for name in event.content.keys().chain(event.binary_content.keys()) {
        identifier(name).map_err(|why| Refusal {
            field: "content".into(),
            message: format!("a name: {}", why.message),
            ..why
        })?;
    }
    if let Some(name) = event.binary_content.keys().find(|name| event.content.contains_key(*name)) {
        return Err(malformed(format!("binary_content.{name}"), "content has a field of the same name"));
    }
    let text: usize = event.content.values().map(String::len).sum();
    match text + event.binary_content.values().map(|value| value.len()).sum::<usize>() {
        bytes if bytes > limits::CONTENT_BYTES => Err(too_large("content", bytes, "bytes", limits::CONTENT_BYTES)),
        _ => Ok(()),
    }
}

fn tool_call(call: &ToolCall) -> Checked {
    within("tool", named(&call.tool))?;
    known::<Outcome>("outcome", call.outcome)?;
    known::<Decision>("decision", call.decision)?;
    known::<Effect>("effect", call.effect)?;
    optional("cost", &call.cost, cost)?;
    optional("max_cost", &call.max_cost, money)
}

fn step(step: &Step) -> Checked {
    known::<Outcome>("outcome", step.outcome)?;
    optional("cost", &step.cost, cost)?;
    optional("max_cost", &step.max_cost, money)
}

fn handover(handover: &Handover) -> Checked {
    required("to", &handover.to, agent)?;
    known::<Shape>("shape", handover.shape)?;
    known::<State>("state", handover.state)?;
    known::<Decision>("decision", handover.decision)?;
    optional("scope", &handover.scope, scope)?;
    optional("accepts", &handover.accepts, names)?;
    optional("read_only_for", &handover.read_only_for, names)?;
    optional("contract", &handover.contract, |contract| optional("timeout", &contract.timeout, duration))?;
    optional("cost", &handover.cost, cost)?;
    optional("max_cost", &handover.max_cost, money)
}

fn approval(approval: &Approval) -> Checked {
    known::<Decision>("decision", approval.decision)?;
    within("outstanding", ensure(approval.outstanding == 0, "only the ledger itself counts the approvals"))?;
    optional("agent", &approval.agent, agent)?;
    optional("scope", &approval.scope, scope)?;
    optional("max_cost", &approval.max_cost, money)
}

/// Whether the signature holds is left to verifiers, who alone know whose keys count.
fn signed(event: &Event, signed: &Signed) -> Checked {
    within("key", identifier(&signed.key))?;
    within("key", ensure(!signed.key.starts_with("PRIVATE+"), "must be the public key"))?;
    let is_chain = signed.chain.len() == 32 && signed.chain.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    within("chain", ensure(is_chain, "must be 32 lowercase hexadecimal digits"))?;
    within("events", at_most(signed.events.len(), "entries", limits::SIGNED_EVENTS))?;
    within("digest", ensure(signed.digest.len() == 32, "must have 32 bytes"))?;
    within("signature", named(&signed.signature).and(at_most(signed.signature.len(), "bytes", 2 * limits::ID_BYTES)))?;
    ensure(is_envelope(event, signed), "its event must have only a goal, a time and the id that its signature gives")
}

/// Checks a scope by itself.
pub fn validate_scope(given: &Scope) -> Checked {
    scope(given)
}

fn scope(scope: &Scope) -> Checked {
    let grant = |grant: &Grant| within("pattern", pattern(&grant.pattern)).and(optional("cap", &grant.cap, money));
    optional("allow", &scope.allow, |allow| each("items", &allow.items, limits::LIST_ENTRIES, grant))?;
    let action =
        |a: &PlannedAction| within("action", pattern(&a.action)).and(each("bounds", &a.bounds, limits::BOUNDS, bound));
    optional("intent", &scope.intent, |plan| each("items", &plan.items, limits::LIST_ENTRIES, action))?;
    let rule = |rule: &ApprovalRule| {
        within("action", pattern(&rule.action))?;
        each("unless", &rule.unless, limits::BOUNDS, bound).and(optional("people", &rule.people, people))
    };
    optional("approvals", &scope.approvals, |rules| each("items", &rules.items, limits::LIST_ENTRIES, rule))?;
    optional("approval_people", &scope.approval_people, people)?;
    optional("deny", &scope.deny, names)?;
    optional("approvers", &scope.approvers, names)?;
    optional("contacts", &scope.contacts, names)?;
    optional("budget", &scope.budget, |budget| {
        optional("money", &budget.money, money)?;
        optional("per_call", &budget.per_call, money)?;
        optional("per_day", &budget.per_day, money)?;
        let is_zone = budget.time_zone.is_empty() || TimeZone::get(&budget.time_zone).is_ok();
        within("time_zone", ensure(is_zone, "must be the name of a time zone, such as Europe/Berlin"))?;
        optional("time", &budget.time, duration)
    })?;
    optional("approval_threshold", &scope.approval_threshold, money)?;
    optional("not_before", &scope.not_before, timestamp)?;
    optional("not_after", &scope.not_after, timestamp)?;
    optional("data_policy", &scope.data_policy, |policy| {
        optional("retention", &policy.retention, duration).and(optional("purposes", &policy.purposes, names))
    })
}

fn people(count: &u32) -> Checked {
    let most = limits::APPROVAL_PEOPLE;
    ensure((1..=most).contains(count), &format!("must be from 1 to {most}"))
}

fn names(names: &Names) -> Checked {
    each("items", &names.items, limits::LIST_ENTRIES, |name| pattern(name))
}

fn pattern(text: &str) -> Checked {
    named(text).and(at_most(text.len(), "bytes", limits::PATTERN_BYTES))
}

/// Checks the grace period of a stop.
pub fn validate_grace(span: &Duration) -> Checked {
    let is_short = (span.seconds, span.nanos) <= (limits::GRACE_SECONDS, 0);
    ensure(duration(span).is_ok() && is_short, "must be from 0 to an hour")
}

fn at_most(size: usize, unit: &str, limit: usize) -> Checked {
    if size > limit { Err(too_large("", size, unit, limit)) } else { Ok(()) }
}

fn bound(bound: &Bound) -> Checked {
    within("argument", pattern(&bound.argument))?;
    match &bound.limit {
        Some(Limit::Range(range)) => {
            within("range.min", decimal(&range.min)).and(within("range.max", decimal(&range.max)))
        }
        Some(Limit::OneOf(values)) => {
            within("one_of.items", at_most(values.items.len(), "entries", limits::LIST_ENTRIES))
        }
        Some(Limit::Exact(_)) => Ok(()),
        None => Err(malformed("limit", "one of range, one_of or exact is required")),
    }
}

fn decimal(text: &str) -> Checked {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_decimal = text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(digits);
    ensure(text.is_empty() || is_decimal, "must be a decimal number such as 12.50")?;
    at_most(text.len(), "bytes", limits::NUMBER_BYTES)
}

fn agent(agent: &Agent) -> Checked {
    within("name", named(&agent.name))
}

fn cost(cost: &Cost) -> Checked {
    optional("money", &cost.money, money)
}

/// Checks an amount of money by itself.
pub fn validate_money(given: &Money) -> Checked {
    money(given)
}

fn money(money: &Money) -> Checked {
    within("micros", ensure(money.micros >= 0, "must not be negative"))?;
    let code = money.currency.as_bytes();
    let is_code = (3..=12).contains(&code.len()) && code.iter().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    within("currency", ensure(is_code, "must be a code such as EUR: 3 to 12 capital letters and digits"))
}

fn timestamp(time: &Timestamp) -> Checked {
    ensure(SECONDS.contains(&time.seconds) && is_fraction(time.nanos), "must be a time in the years 1 to 9999")
}

fn duration(span: &Duration) -> Checked {
    ensure((0..=*SECONDS.end()).contains(&span.seconds) && is_fraction(span.nanos), "must be from 0 to 8,000 years")
}

fn is_fraction(nanos: i32) -> bool {
    (0..1_000_000_000).contains(&nanos)
}

/// Checks the id of a goal or an event.
pub fn identifier(text: &str) -> Checked {
    named(text)?;
    at_most(text.len(), "bytes", limits::ID_BYTES)?;
    ensure(!text.bytes().any(|byte| byte.is_ascii_control()), "must not hold a control character")
}

/// Checks an id that a producer gives to a goal or an event.
pub fn validate_id(id: &str) -> Checked {
    identifier(id)?;
    match id.starts_with(RESERVED_PREFIX) {
        true => Err(malformed("", format!("ids that start with {RESERVED_PREFIX} are the ledger's own"))),
        false => Ok(()),
    }
}

fn named(text: &str) -> Checked {
    ensure(!text.is_empty(), "must not be empty")
}

fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Checked {
    E::try_from(value).map(drop).map_err(|_| malformed(field, format!("{value} is not one of its values")))
}

fn ensure(holds: bool, message: &str) -> Checked {
    if holds { Ok(()) } else { Err(malformed("", message)) }
}

/// Puts `field` in front of the path of a refusal. Paths are built only on the way out, so good events pay nothing.
pub fn within(field: &str, checked: Checked) -> Checked {
    checked.map_err(|mut refusal| {
        refusal.field = if refusal.field.is_empty() { field.into() } else { format!("{field}.{}", refusal.field) };
        refusal
    })
}

fn optional<T>(field: &str, value: &Option<T>, check: impl Fn(&T) -> Checked) -> Checked {
    within(field, value.as_ref().map_or(Ok(()), check))
}

fn required<T>(field: &str, value: &Option<T>, check: impl Fn(&T) -> Checked) -> Checked {
    within(field, value.as_ref().map_or_else(|| Err(malformed("", "is required")), check))
}

fn each<T>(field: &str, items: &[T], most: usize, check: impl Fn(&T) -> Checked) -> Checked {
    within(field, at_most(items.len(), "entries", most))?;
    let numbered = |(at, item)| check(item).or_else(|why| within(&format!("{field}[{at}]"), Err(why)));
    items.iter().enumerate().try_for_each(numbered)
}
