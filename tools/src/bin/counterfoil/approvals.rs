//! `approvals`, `approve` and `reject`: a person's side of a held request.

use std::io::Write;

use anyhow::Result;
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::{Content, Decision, content::Value},
    ledger::{
        AnswerRequest, AnswerResponse, HeldRequest, ListEventsRequest, ListHeldRequestsRequest, held_request::Action,
    },
};
use counterfoil_views::scope_in_words;

use crate::{
    Verdict,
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

pub async fn list(args: ListArgs, options: &Options) -> Result<Verdict> {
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
    Ok(Verdict::Fine)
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
        Some(counterfoil_proto::event::event::Kind::Handover(handover)) => handover.scope,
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
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn answer(args: AnswerArgs, decision: Decision, options: &Options) -> Result<Verdict> {
    let AnswerArgs { goal, request, person, reason, json } = args;
    anyhow::ensure!(person.is_some() || options.has_credential(), "say who you are, with --as PERSON or a token");
    let answer = AnswerRequest {
        goal,
        request,
        by: person.unwrap_or_default(),
        decision: decision.into(),
        reason: reason.unwrap_or_default(),
    };
    let AnswerResponse { event, outstanding } =
        options.ledger().await?.rpc().answer(answer).await.map_err(Error::from)?.into_inner();
    if json {
        json_line(&mut std::io::stdout(), &serde_json::json!({"event": event, "outstanding": outstanding}))?;
        return Ok(Verdict::Fine);
    }
    let (verb, next) = match (decision, outstanding) {
        (Decision::Allowed, 0) => ("Approved", " It can go ahead once its runtime asks again.".into()),
        (Decision::Allowed, 1) => ("Approved", " It stays held until one more person approves.".into()),
        (Decision::Allowed, more) => ("Approved", format!(" It stays held until {more} more people approve.")),
        _ => ("Rejected", String::new()),
    };
    writeln!(std::io::stdout(), "{verb}, in event #{}.{next}", event.unwrap_or_default().index)?;
    Ok(Verdict::Fine)
}
