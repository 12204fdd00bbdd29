//! Scopes, costs and states in plain words.

use counterfoil_proto::{
    Duration,
    event::{
        ApprovalRule, Ban, Bound, Ceiling, Ceilings, Directive, Erased, Grant, Limits, Names, PlannedAction, Price,
        Scope, bound::Limit, directive::Change,
    },
    ledger::{Amount, Basis, Finding, Flight, Reaction, Reversal, Verdict, flight},
};
use counterfoil_record::text::{count, plain};

fn list(items: impl IntoIterator<Item = String>, none: &str) -> String {
    let items: Vec<String> = items.into_iter().collect();
    if items.is_empty() { none.into() } else { items.join(", ") }
}

fn span(span: Duration) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    match units.iter().find(|(unit, _)| span.nanos == 0 && span.seconds > *unit && span.seconds % unit == 0) {
        Some((unit, name)) => format!("{} {name}", span.seconds / unit),
        None => format!("{} s", span.seconds as f64 + f64::from(span.nanos) / 1e9),
    }
}

fn bound(Bound { argument, limit }: &Bound) -> String {
    match limit {
        Some(Limit::Range(range)) if range.min.is_empty() => format!("{argument} up to {}", range.max),
        Some(Limit::Range(range)) if range.max.is_empty() => format!("{argument} at least {}", range.min),
        Some(Limit::Range(range)) => format!("{argument} from {} to {}", range.min, range.max),
        Some(Limit::OneOf(values)) => format!("{argument} one of [{}]", values.items.join(", ")),
        Some(Limit::Exact(value)) => format!("{argument} exactly {value}"),
        None => argument.clone(),
    }
}

/// A label and a phrase for each limit that `scope` states, with nothing left out.
pub fn scope_in_words(scope: &Scope) -> Vec<(&'static str, String)> {
    let (budget, policy) = (scope.budget.clone().unwrap_or_default(), scope.data_policy.clone().unwrap_or_default());
    let names = |names: &Option<Names>, none| names.as_ref().map(|names| list(names.items.clone(), none));
    let grant = |Grant { pattern, cap }: &Grant| match cap {
        Some(cap) => format!("{pattern} up to {cap}"),
        None => pattern.clone(),
    };
    let action = |PlannedAction { action, bounds }: &PlannedAction| match &bounds[..] {
        [] => action.clone(),
        bounds => format!("{action} ({})", list(bounds.iter().map(bound), "")),
    };
    let rule = |ApprovalRule { action, unless, people }: &ApprovalRule| {
        let people =
            people.filter(|people| *people > 1).map(|people| format!(" by {people} people")).unwrap_or_default();
        match &unless[..] {
            [] => format!("{action}{people}"),
            bounds => format!("{action}{people} (unless {})", list(bounds.iter().map(bound), "")),
        }
    };
    let zone = if budget.time_zone.is_empty() { String::new() } else { format!(" in {}", budget.time_zone) };
    let budgets = [
        budget.money.map(|money| money.to_string()),
        budget.per_call.map(|money| format!("{money} a call")),
        budget.per_day.map(|money| format!("{money} a day{zone}")),
        budget.tokens.map(|tokens| format!("{tokens} tokens")),
        budget.actions.map(|actions| format!("{actions} actions")),
        budget.time.map(span),
    ];
    let limits = [
        ("May use", scope.allow.as_ref().map(|allow| list(allow.items.iter().map(grant), "nothing"))),
        ("May never use", names(&scope.deny, "").filter(|denied| !denied.is_empty())),
        ("Planned calls", scope.intent.as_ref().map(|plan| list(plan.items.iter().map(action), "none"))),
        ("Budget", Some(list(budgets.into_iter().flatten(), "")).filter(|budgets| !budgets.is_empty())),
        ("Needs approval above", scope.approval_threshold.as_ref().map(ToString::to_string)),
        ("Needs approval for", scope.approvals.as_ref().map(|rules| list(rules.items.iter().map(rule), "nothing"))),
        ("People who must approve", scope.approval_people.map(|people| people.to_string())),
        ("Approvers", names(&scope.approvers, "nobody")),
        ("Further levels of handover", scope.depth.map(|depth| depth.to_string())),
        ("Valid from", scope.not_before.map(|time| time.to_string())),
        ("Valid until", scope.not_after.map(|time| time.to_string())),
        ("Data is kept for", policy.retention.map(span)),
        ("Training on the data", policy.training.map(|may| if may { "allowed" } else { "forbidden" }.into())),
        ("Purposes", names(&policy.purposes, "none")),
        ("May contact", names(&scope.contacts, "nobody")),
    ];
    limits.into_iter().filter_map(|(label, phrase)| Some((label, phrase?))).collect()
}

/// The same for a ceiling.
pub fn ceiling_in_words(ceiling: &Ceiling) -> Vec<(&'static str, String)> {
    let mut limits = ceiling.scope.as_ref().map(scope_in_words).unwrap_or_default();
    limits.extend(ceiling.least_retention.map(|least| ("Data is kept for at least", span(least))));
    let capabilities =
        ceiling.capabilities.iter().map(|it| format!("{} is {}", it.name, list(it.tools.clone(), "no tool")));
    limits.extend(capabilities.map(|capability| ("Capability", capability)));
    limits
}

/// Whose goals something binds that is for `group`.
pub fn group_in_words(group: &str) -> String {
    if group.is_empty() { "all groups".into() } else { format!("the group {group}") }
}

/// Whom a ban is for.
pub fn banned_in_words(ban: &Ban) -> String {
    if ban.agent_version.is_empty() { ban.agent.clone() } else { format!("{} {}", ban.agent, ban.agent_version) }
}

/// What a model's tokens cost.
pub fn price_in_words(price: &Price) -> String {
    let [input, output] = [&price.input, &price.output].map(|money| money.clone().unwrap_or_default());
    format!("{input} for a million tokens in, {output} for a million out")
}

fn version(ceilings: &Ceilings) -> String {
    format!("version {} of the ceilings for {}", ceilings.version, group_in_words(&ceilings.group))
}

/// Which ceilings and bans these are.
pub fn limits_in_words(limits: &Limits) -> String {
    let bans = limits.bans.iter().map(|ban| format!("a ban of {}", banned_in_words(ban)));
    list(limits.ceilings.iter().map(version).chain(bans), "no ceiling and no ban")
}

/// Who changed which limit.
pub fn directive_in_words(Directive { by, change }: &Directive) -> String {
    match change {
        Some(Change::Ceilings(ceilings)) => format!("{by} set {}", version(ceilings)),
        Some(Change::Prices(prices)) => format!("{by} set version {} of the prices", prices.version),
        Some(Change::Ban(ban)) => format!("{by} banned {}, with {}", banned_in_words(ban), ban.id),
        Some(Change::BanLifted(ban)) => format!("{by} lifted {} of {}", ban.id, banned_in_words(ban)),
        None => format!("{by} changed a limit that this version does not know"),
    }
}

/// Money and tokens. Empty if there is neither.
pub fn amount(amount: Option<&Amount>) -> String {
    let Some(amount) = amount else { return String::new() };
    let tokens = amount.input_tokens.saturating_add(amount.output_tokens);
    let parts =
        amount.money.iter().map(|money| plain(&money.to_string())).chain((tokens > 0).then(|| count(tokens, "token")));
    parts.collect::<Vec<_>>().join(" + ")
}

/// What became of work that a stop met. `is_late` says that it was reported too late to show what it claims.
pub fn reaction(reaction: Reaction, is_late: bool) -> &'static str {
    match reaction {
        Reaction::Confirmed if is_late => "claims to have ended in time, and was reported late",
        Reaction::Confirmed => "confirmed its end",
        Reaction::Awaited => "has not confirmed yet",
        Reaction::Unanswered => "HAS NOT CONFIRMED",
        Reaction::Defied => "BEGAN AFTER THE STOP",
        Reaction::Overdue => "ENDED AFTER THE GRACE PERIOD",
        Reaction::Late => "claims to have ended before the stop",
        Reaction::Unspecified => "met the stop",
    }
}

/// What was running, to be read beside its agent.
pub fn work_in_flight(flight: &Flight) -> String {
    match &flight.work {
        Some(flight::Work::Tool(tool)) => format!("call to {tool}"),
        Some(flight::Work::Step(step)) => format!("step {step}"),
        Some(flight::Work::Message(to)) => format!("message to {to}"),
        None => "its branch".into(),
    }
}

/// The heading of these changes in an undo plan.
pub fn reversal_heading(reversal: Reversal) -> &'static str {
    match reversal {
        Reversal::Possible => "To undo, in this order",
        Reversal::Impossible => "Cannot be undone",
        Reversal::Done => "Already undone",
        Reversal::Unknown | Reversal::Unspecified => "May have changed something",
    }
}

/// Each reason why rules cannot be judged, with those rules.
pub fn doubts(unknown: &[Finding]) -> Vec<(String, Vec<String>)> {
    let mut doubts = Vec::<(String, Vec<String>)>::new();
    for doubt in unknown.iter().filter(|finding| finding.verdict() != Verdict::Fail) {
        let mark = if doubt.basis() == Basis::Stated { " This is stated by the ledger." } else { "" };
        let why = format!("{}{mark}", doubt.message);
        match doubts.iter_mut().find(|(known, _)| *known == why) {
            Some((_, rules)) => rules.push(doubt.rule.clone()),
            None => doubts.push((why, vec![doubt.rule.clone()])),
        }
    }
    doubts
}

/// What an erasure took besides its events, to follow the words for those. Empty if it took nothing else.
pub fn with_quotes(erased: &Erased) -> String {
    match erased.quoting.iter().map(|quoting| quoting.fields.len()).sum() {
        0usize => String::new(),
        fields => format!(", with {} that quoted it", count(fields, "field")),
    }
}
