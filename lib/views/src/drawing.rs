//! How a delegation tree is drawn: what each node is called, and which lines join them. The incident report, the console and
//! the terminal differ only in their ink.

use counterfoil_proto::{
    event::{Approval, Cost, Decision, Event, Likeness, Names, Opened, Outcome, Settled, event},
    ledger::{Change, Gap, Node, node::Kind},
};
use counterfoil_record::text::{count, word};
use counterfoil_rules::Rule;

use crate::{directive_in_words, limits_in_words, scope_in_words, with_quotes};

/// What is written on a node.
pub struct Caption {
    /// The agent or the tool, or else what happened.
    pub title: String,
    /// What sort of work it is. Empty if it is none.
    pub sort: &'static str,
    /// How that work stands.
    pub standing: Option<String>,
    /// The names besides its tool's by which a scope may have allowed a call, or the call that carried a handover.
    pub other_names: Vec<String>,
}

impl Caption {
    /// `is_detached` says that it is a branch which hangs from nothing.
    pub fn of(node: &Node, is_detached: bool) -> Self {
        let refused =
            |decision: Decision| matches!(decision, Decision::Held | Decision::Denied).then(|| word(decision));
        let (title, sort, standing) = match &node.kind {
            Some(Kind::Branch(branch)) => {
                let sort = match () {
                    () if is_detached => "work whose place is not recorded",
                    () if branch.hand_back() => "handed back, inferred",
                    () if branch.inferred.is_some() => "agent, inferred",
                    () => "agent",
                };
                let standing = refused(branch.decision()).or(branch.state.map(|_| word(branch.state())));
                (agent_name(&branch.agent).to_owned(), sort, standing)
            }
            Some(Kind::Call(call)) => {
                let outcome = match call.outcome() {
                    Outcome::Unspecified => refused(call.decision()),
                    Outcome::Ok => Some("succeeded".into()),
                    Outcome::Failed => Some("FAILED".into()),
                    outcome => Some(word(outcome)),
                };
                (
                    call.tool.clone(),
                    if call.owner_in_doubt() { "tool call, owner in doubt" } else { "tool call" },
                    outcome,
                )
            }
            Some(Kind::ModelCall(call)) => {
                let standing = if call.outcome() == Outcome::Ok { "denied, and ran" } else { "denied" };
                (call.tool.clone(), "model call", Some(standing.into()))
            }
            Some(Kind::Message(sent)) => {
                (format!("to {}", sent.to.as_ref().map_or("", |to| &to.name)), "message", None)
            }
            other => (happening(other.as_ref()), "", None),
        };
        Self { title, sort, standing, other_names: other_names(node) }
    }

    /// What is not known, if this entry of an undo plan is no call.
    pub fn of_gap(change: &Change) -> Option<String> {
        Some(match change.gap.map(|_| change.gap())? {
            Gap::Remote => {
                format!("{:.80} is a remote agent, and its changes are not known", agent_name(&change.agent))
            }
            Gap::Unreported | Gap::Unspecified => {
                "The work above this event has not been reported, and its changes are not known".into()
            }
        })
    }

    /// What `event` says on the points where two reports can contradict each other. `None` if it says nothing on any.
    pub fn of_report(event: &Event) -> Option<String> {
        let mut claims = match (&event.kind, event.traced.as_ref().and_then(|traced| traced.opening.as_ref())) {
            (Some(event::Kind::Opened(opened)), _) => opening(opened),
            (Some(event::Kind::ToolCall(call)), None) => vec![
                ("tool", call.tool.clone()),
                ("outcome", if call.outcome() == Outcome::Unspecified { String::new() } else { word(call.outcome()) }),
                ("capability", if call.capability.is_empty() { "(none)".into() } else { call.capability.clone() }),
                ("cost", price(call.cost.as_ref())),
            ],
            (_, Some(opened)) => opening(opened),
            (Some(event::Kind::Handover(handover)), _) => vec![("cost", price(Some(handover.cost.as_ref()?)))],
            (Some(event::Kind::HandoverUpdate(update)), _) => vec![("cost", price(Some(update.cost.as_ref()?)))],
            _ => return None,
        };
        claims.push(("source", event.source.clone()));
        claims.retain(|(_, value)| !value.is_empty());
        Some(claims.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join("; "))
    }
}

fn other_names(node: &Node) -> Vec<String> {
    let call = match &node.kind {
        Some(Kind::Call(call)) => Some(call),
        Some(Kind::Branch(branch)) => branch.via.as_ref(),
        _ => None,
    };
    let list = |label: &str, names: Option<&Names>| Some(format!("{label} {}", names?.items.join(", ")));
    let lists = call.map(|it| [list("capability", it.capabilities.as_ref()), list("alias", it.aliases.as_ref())]);
    lists.into_iter().flatten().flatten().collect()
}

fn opening(opened: &Opened) -> Vec<(&'static str, String)> {
    let limits = opened.scope.as_ref().map(|scope| {
        let limits = scope_in_words(scope).into_iter().map(|(label, limit)| format!("{label}: {limit}"));
        format!("({})", limits.collect::<Vec<_>>().join("; "))
    });
    let agent = opened.agent.as_ref().map(|agent| {
        let about = [&agent.name, &agent.version, &agent.workload].map(String::as_str);
        about.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    });
    vec![
        ("person", opened.person.clone()),
        ("agent", agent.unwrap_or_default()),
        ("owner", opened.owner.clone()),
        ("stoppers", opened.stoppers.join(", ")),
        ("mandate", opened.mandate.clone()),
        ("scope", limits.unwrap_or_default()),
    ]
}

fn price(cost: Option<&Cost>) -> String {
    let Some(cost) = cost else { return String::new() };
    let tokens = cost.input_tokens.saturating_add(cost.output_tokens);
    let parts = [
        cost.money.as_ref().map(ToString::to_string),
        (tokens > 0).then(|| count(tokens, "token")),
        cost.unbilled.then(|| "unbilled".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// What to call a branch's holder, who may have no name.
pub fn agent_name(name: &str) -> &str {
    if name.is_empty() { "(no agent named)" } else { name }
}

fn someone(name: &str) -> &str {
    if name.is_empty() { "(not named)" } else { name }
}

/// Who answered a request, how, and what the request was for.
pub fn answer_in_words(approval: &Approval) -> String {
    let verb = match approval.decision() {
        Decision::Allowed => "approved",
        Decision::Denied => "rejected",
        _ => "was asked about",
    };
    let what = match (approval.tool.as_str(), &approval.agent) {
        ("", Some(agent)) => format!("the handover to {:.80}", agent.name),
        ("", None) => format!("the request \"{:.80}\"", approval.request),
        (tool, _) => format!("the call to {tool:.80}"),
    };
    let most = approval.max_cost.as_ref().map(|most| format!(", for up to {most}")).unwrap_or_default();
    let more =
        if approval.outstanding > 0 { format!(", and {} more must", approval.outstanding) } else { String::new() };
    format!("{:.80} {verb} {what}{most}{more}", if approval.by.is_empty() { "someone" } else { &approval.by })
}

fn happening(kind: Option<&Kind>) -> String {
    match kind {
        Some(Kind::Answered(approval)) => answer_in_words(approval),
        Some(Kind::ClaimedApproval(approval)) => format!("claimed: {}", answer_in_words(approval)),
        Some(Kind::Stopped(stop)) if !stop.ban.is_empty() => {
            format!("stopped by {}, with {}", someone(&stop.by), stop.ban)
        }
        Some(Kind::Limits(limits)) => format!("in force from here: {}", limits_in_words(limits)),
        Some(Kind::Directive(directive)) => directive_in_words(directive),
        Some(Kind::Settlement(settlement)) => {
            let Settled { by, cost } = settlement.settled.clone().unwrap_or_default();
            let cost = cost.map(|cost| format!(" at {cost}")).unwrap_or_default();
            format!("{} settled #{}{cost}, which had not reported its end", someone(&by), settlement.work)
        }
        Some(Kind::Overdrawn(overdrawn)) => format!("took the mandate {} past its budget", overdrawn.mandate),
        Some(Kind::Stopped(stop)) => format!("stopped by {}", someone(&stop.by)),
        Some(Kind::ClaimedStop(stop)) => format!("claimed: stopped by {}", someone(&stop.by)),
        Some(Kind::Erased(erased)) => {
            let events = match &erased.events[..] {
                few @ ([_] | [_, _] | [_, _, _]) => {
                    few.iter().map(|index| format!("#{index}")).collect::<Vec<_>>().join(" ")
                }
                many => count(many.len(), "event"),
            };
            let by = if erased.by.is_empty() { String::new() } else { format!(" by {}", erased.by) };
            let recorded = match erased.findings.len() {
                0 => String::new(),
                findings => format!(", and recorded {}", count(findings, "finding")),
            };
            format!("erased the content of {events}{} ({}{by}){recorded}", with_quotes(erased), word(erased.cause()))
        }
        Some(Kind::HoldPlaced(hold)) => format!("{} placed {}", hold.by, hold.id),
        Some(Kind::HoldLifted(hold)) => format!("{} lifted {}", hold.by, hold.id),
        Some(Kind::Incident(incident)) => {
            format!("{} reported {} ({})", incident.by, incident.id, incident.classification.join(", "))
        }
        Some(Kind::Disclosed(disclosed)) => match disclosed.events.len() {
            0 => format!("{} exported all content so far", disclosed.to),
            events => format!("{} read the content of {}", disclosed.to, count(events, "event")),
        },
        Some(Kind::Issued(issued)) => {
            format!("{} issued extract {} of {} ({})", issued.by, issued.number, issued.incident, issued.report_type)
        }
        Some(Kind::Closed(closed)) => match closed.met {
            Some(true) => "closed: the goal was met".into(),
            Some(false) => "closed: the goal was not met".into(),
            None => "closed".into(),
        },
        Some(Kind::Unread(unread)) => {
            let what = if unread.likeness() == Likeness::Agent { "an agent" } else { "a tool call" };
            let sign = if unread.sign.is_empty() { "its name".into() } else { format!("`{}`", unread.sign) };
            let tool = if unread.tool.is_empty() { String::new() } else { format!(" to {}", unread.tool) };
            format!("unread: looks like {what}{tool}, by {sign}")
        }
        Some(Kind::IgnoredOpening(_)) => "opened again, which replaces nothing".into(),
        Some(Kind::Branch(_) | Kind::Call(_) | Kind::ModelCall(_) | Kind::Message(_)) | None => {
            "an event of a kind that this version does not know".into()
        }
    }
}

/// Whether it broke a rule, or failed.
pub fn is_wrong(node: &Node) -> bool {
    !node.findings.is_empty() || matches!(&node.kind, Some(Kind::Call(call)) if call.outcome() == Outcome::Failed)
}

/// The upright lines that leave a row downwards.
#[derive(Clone, Copy, Default)]
pub struct Rails(u64);

impl Rails {
    /// Those of each row, for rows that are indented so far. Beyond 63 there are none.
    pub fn of(indents: impl DoubleEndedIterator<Item = usize>) -> Vec<Self> {
        let above = |below: &mut u64, indent: usize| {
            let own = 1u64.unbounded_shl(indent.min(64) as u32);
            Some(Self(std::mem::replace(below, *below & own.wrapping_sub(1) | own)))
        };
        let mut all: Vec<Self> = indents.rev().scan(0, above).collect();
        all.reverse();
        all
    }

    /// Whether one goes on to a later row with this indent.
    pub fn goes_on(self, indent: usize) -> bool {
        indent < 64 && self.0 >> indent & 1 == 1
    }
}

/// What it means that the rule with this name is broken.
pub fn meaning(name: &str) -> &str {
    let Ok(rule) = name.parse() else { return name };
    match rule {
        Rule::ScopeWidened => "Given more rights than the giver had",
        Rule::DepthExceeded => "Handed on too far",
        Rule::OutsideScope => "Did what was not allowed",
        Rule::OutsideIntent => "Departed from the plan",
        Rule::BudgetOvercommitted => "Promised more than the budget",
        Rule::NoBudget => "Given no budget",
        Rule::BudgetExceeded => "Went over budget",
        Rule::BudgetRetry => "Tried again with a larger budget",
        Rule::IdentityShared => "Shared an identity",
        Rule::IdentityUnverified => "Identity not verified",
        Rule::Unapproved => "Ran without a valid approval",
        Rule::SelfApproved => "Approved without authority",
        Rule::RanAfterStop => "Ran after the stop",
        Rule::StopUnanswered => "Did not confirm the stop",
        Rule::ContactNotPermitted => "Made a forbidden contact",
        Rule::ReadOnlyBreached => "Changed what was only to be read",
        Rule::ContractBroken => "Returned an incomplete result",
        Rule::NoOwner => "Nobody answers for the result",
        Rule::ResultNotFromOwner => "Result given by the wrong party",
        Rule::LeftOpen => "Left unfinished",
        Rule::NoStopper => "Nobody could stop it",
        Rule::Orphan => "Work of unknown origin",
        Rule::AfterClose => "Ran after the goal had ended",
        Rule::ConflictingReport => "Reports contradict each other",
        Rule::ReportedLate => "Reported too late to tell",
        Rule::Unread => "Work that could not be read",
        Rule::Banned => "Worked while banned",
        Rule::MandateExceeded => "Went over the mandate's budget",
        _ => name,
    }
}
