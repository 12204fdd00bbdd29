//! `approvals`, `approve` and `reject`: a person's side of a held request.

use std::io::Write;

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::{Approval, Content, Decision, Event, content::Value, event::Kind},
    ledger::{
        AnswerRequest, AnswerResponse, HeldRequest, ListEventsRequest, ListHeldRequestsRequest, held_request::Action,
    },
};
use counterfoil_tlog::SignerKey;
use counterfoil_views::scope_in_words;
use serde_json::json;

use crate::{
    Exit,
    countersign::{self, KeyArg, Order},
    options::Options,
    output::{self, json_line, plain},
};

/// Longer input is cut, and says so.
const SHOWN_CHARACTERS: usize = 2000;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only those of this goal, by id or key
    goal: Option<String>,
    /// Only those that this person may answer
    #[arg(long = "as", value_name = "PERSON", env = "COUNTERFOIL_PERSON")]
    person: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub async fn list(args: ListArgs, options: &Options) -> Result<Exit> {
    let (ledger, mut out, mut listed) = (options.ledger().await?, output::stdout(), 0);
    let (approver, goal) = (args.person.unwrap_or_default(), args.goal.unwrap_or_default());
    let mut request = ListHeldRequestsRequest { approver, goal, ..ListHeldRequestsRequest::default() };
    loop {
        let page = ledger.rpc().list_held_requests(request.clone()).await.map_err(Error::from)?.into_inner();
        for held in &page.requests {
            listed += 1;
            if args.json {
                json_line(&mut out, held)?;
            } else {
                writeln!(out, "{}{}", if listed > 1 { "\n" } else { "" }, describe(&ledger, held).await?.join("\n"))?;
            }
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if listed == 0 && !args.json {
        eprintln!(
            "Nothing waits for {}.",
            if request.approver.is_empty() { "an answer".into() } else { plain(&request.approver) }
        );
    }
    out.flush()?;
    Ok(Exit::Fine)
}

async fn describe(ledger: &Ledger, held: &HeldRequest) -> Result<Vec<String>> {
    let request = held.request.clone().unwrap_or_default();
    let wish = match &held.action {
        Some(Action::Tool(tool)) => format!("to call {tool}"),
        Some(Action::Agent(agent)) => format!("to hand work to {agent}"),
        None => "to go ahead".into(),
    };
    let worst = held.worst_case.as_ref().map(|money| format!(", for at most {money}")).unwrap_or_default();
    let page = ListEventsRequest { goal: held.goal.clone(), page_size: 1, start: request.index, ..Default::default() };
    let entry =
        ledger.rpc().list_events(page).await.map_err(Error::from)?.into_inner().entries.pop().unwrap_or_default();
    let input = |field: &Content| match &field.value {
        Some(Value::Text(text)) if text.chars().nth(SHOWN_CHARACTERS).is_some() => {
            format!(
                "  {}: {text:.SHOWN_CHARACTERS$}… (cut; `counterfoil events` has all of #{})",
                field.name, request.index
            )
        }
        Some(Value::Text(text)) => format!("  {}: {text}", field.name),
        _ => format!("  {}: (not text; `counterfoil events` has it, in #{})", field.name, request.index),
    };
    let scope = match entry.event.and_then(|event| event.kind) {
        Some(Kind::Handover(handover)) => handover.scope,
        _ => None,
    };
    let lapses = output::time(held.lapse_time.map_or(0, |time| time.seconds as u64));
    let mut lines = vec![
        format!("goal {}, request {}", held.goal, request.id),
        format!("  {} asks {wish}{worst}.", held.path.join(" → ")),
    ];
    lines.extend((!held.reason.is_empty()).then(|| format!("  {}", held.reason)));
    if let Some(people) = held.people.filter(|people| *people > 1) {
        let so_far = match &held.approved_by[..] {
            [] => "Nobody has yet".into(),
            [one] => format!("So far {one} has"),
            several => format!("So far {} have", several.join(" and ")),
        };
        lines.push(format!("  {people} different people must approve. {so_far}."));
    }
    let awaited: Vec<&str> =
        held.approvers.iter().filter(|it| !held.approved_by.contains(it)).map(String::as_str).collect();
    lines.push(format!("  {} may answer until {lapses}.", awaited.join(" or ")));
    lines.extend(scope.iter().flat_map(scope_in_words).map(|(label, limit)| format!("  {label}: {limit}")));
    lines.extend(entry.content.iter().map(input));
    Ok(lines.iter().map(|line| plain(line)).collect())
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The goal's id or key
    goal: String,
    /// The request's id, as `approvals` shows it
    request: String,
    /// Who answers, as an opaque id
    #[arg(long = "as", value_name = "PERSON", env = "COUNTERFOIL_PERSON")]
    person: Option<String>,
    /// Why. It is recorded as content
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    key: KeyArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn answer(args: AnswerArgs, decision: Decision, options: &Options) -> Result<Exit> {
    let AnswerArgs { goal, request, person, reason, key, json } = args;
    let key = key.open()?;
    let person = countersign::person(person, key.as_ref(), options);
    anyhow::ensure!(person.is_some() || options.has_credential(), "say who you are, with --as PERSON or a token");
    let answer = AnswerRequest {
        goal,
        request,
        by: person.unwrap_or_default(),
        decision: decision.into(),
        reason: reason.unwrap_or_default(),
    };
    let ledger = options.ledger().await?;
    let AnswerResponse { event, outstanding } =
        ledger.rpc().answer(answer.clone()).await.map_err(Error::from)?.into_inner();
    let index = event.as_ref().map_or(0, |event| event.index);
    let mut signed = None;
    if let Some(key) = &key {
        signed = sign(&ledger, key, &answer, index).await.context(countersign::UNSIGNED)?;
        if signed.is_none() {
            eprintln!("error: {}", countersign::not_as_ordered(index));
            return Ok(Exit::Wrong);
        }
    }
    if json {
        let signature = signed.map(|(index, _)| index);
        json_line(
            &mut std::io::stdout(),
            &json!({"event": event, "outstanding": outstanding, "signature": signature}),
        )?;
        return Ok(Exit::Fine);
    }
    let (verb, next) = match (decision, outstanding) {
        (Decision::Allowed, 0) => ("Approved", " It can go ahead once its runtime asks again.".into()),
        (Decision::Allowed, 1) => ("Approved", " It stays held until one more person approves.".into()),
        (Decision::Allowed, more) => ("Approved", format!(" It stays held until {more} more people approve.")),
        _ => ("Rejected", String::new()),
    };
    writeln!(std::io::stdout(), "{verb}, in event #{index}.{next}")?;
    if let Some((index, what)) = signed {
        writeln!(std::io::stdout(), "Signed, in event #{index}. The answer is about {}.", plain(&what))?;
    }
    Ok(Exit::Fine)
}

/// Signs for the record of `answer` at `index`, if it is that. Gives the signature's index, and what the answer is about.
async fn sign(ledger: &Ledger, key: &SignerKey, answer: &AnswerRequest, index: u32) -> Result<Option<(u32, String)>> {
    fn recorded(event: &Event) -> Option<&Approval> {
        if let Some(Kind::Answered(recorded)) = &event.kind { Some(recorded) } else { None }
    }
    let is_this = |it: &&Approval| (&it.request, it.decision) == (&answer.request, answer.decision);
    let order = Order { goal: &answer.goal, by: &answer.by, reason: &answer.reason };
    let checked = order.check(ledger, index, |event| Some(&recorded(event).filter(is_this)?.by)).await?;
    let Some(checked) = checked else { return Ok(None) };
    let Approval { agent, tool, max_cost, .. } = checked.event().and_then(recorded).cloned().unwrap_or_default();
    let (agent, worst) = (agent.unwrap_or_default().name, max_cost.map(|money| format!(", for at most {money}")));
    let what = if tool.is_empty() { format!("a handover to {agent}") } else { format!("a call of {tool} by {agent}") };
    Ok(Some((checked.sign(ledger, key).await?, what + &worst.unwrap_or_default())))
}
