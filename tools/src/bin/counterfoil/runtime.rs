//! `authorize` and `watch`: a runtime's side, for scripts and for trying things out.

use std::{io::Write, path::PathBuf, pin::pin};

use anyhow::{Context, Result, anyhow, ensure};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::{Decision, Event},
    ledger::{AuthorizeResponse, GetGoalRequest, watch_response::Notice},
};
use counterfoil_rules::decide::Objection;
use counterfoil_tlog::GoalKey;
use futures_util::TryStreamExt;
use serde_json::json;

use crate::{
    Exit, input,
    options::Options,
    output::{self, json_line, plain, word},
    safeguard::{self, SafeguardArgs},
};

#[derive(clap::Args)]
pub struct AuthorizeArgs {
    /// Handovers, tool calls and model calls as JSON Lines, or - for standard input
    file: PathBuf,
    /// If a request is held, wait until it is answered or lapses
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    safeguards: SafeguardArgs,
    /// Print each decision as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn authorize(args: AuthorizeArgs, options: &Options) -> Result<Exit> {
    let (name, mut requests) = (args.file.display(), Vec::new());
    let mut sink = |place: String, event: Result<Event, String>| {
        requests.push((event.map_err(|why| anyhow!("{place}: {why}"))?, place));
        Ok(())
    };
    input::read_events(input::open(&args.file)?, &mut sink).with_context(|| name.to_string())?;
    ensure!(!requests.is_empty(), "{name} holds no request");
    let ledger = args.safeguards.ledger(options).await?;
    let asked = args.safeguards.interruption()?.run_until_cancelled_owned(ask_each(&ledger, requests, &args)).await;
    safeguard::finish(&ledger, asked.context("it was interrupted").flatten()).await
}

/// Each of the `requests` comes with its place in the file.
async fn ask_each(ledger: &Ledger, requests: Vec<(Event, String)>, args: &AuthorizeArgs) -> Result<Exit> {
    let (name, mut out, mut verdict) = (args.file.display(), std::io::stdout(), Exit::Fine);
    for (event, place) in requests {
        let answer = ask(ledger, &event, args.wait).await;
        if let Some(why) = answer.as_ref().err().and_then(overtaken) {
            verdict = Exit::Wrong;
            if args.json {
                json_line(&mut out, &json!({"goal": event.goal, "id": event.id, "refused": why}))?;
            } else {
                writeln!(out, "{}", plain(&format!("{}: refused, though it was allowed before: {why}", event.id)))?;
            }
            continue;
        }
        let AuthorizeResponse { decided, index, secrets_removed, warning, .. } =
            answer.with_context(|| format!("{name}, {place}"))?;
        if !warning.is_empty() {
            eprintln!("warning: {}", plain(&format!("{name}, {place}: {warning}")));
        }
        let decided = decided.unwrap_or_default();
        if decided.decision() != Decision::Allowed {
            verdict = Exit::Wrong;
        }
        if args.json {
            json_line(
                &mut out,
                &json!({"goal": event.goal, "id": event.id, "index": index, "decided": decided, "secrets_removed": secrets_removed}),
            )?;
            continue;
        }
        let detail = match (decided.decision(), &decided.worst_case) {
            (Decision::Allowed, Some(money)) => format!(", with {money} reserved"),
            (Decision::Allowed, None) => String::new(),
            (Decision::Held, _) => match decided.people {
                Some(people @ 2..) => format!(" for {people} of {}: {}", decided.approvers.join(", "), decided.reason),
                _ => format!(" for {}: {}", decided.approvers.join(" or "), decided.reason),
            },
            _ => format!(" ({}): {}", decided.rule, decided.reason),
        };
        writeln!(out, "{}", plain(&format!("{}: {}{detail}", event.id, word(decided.decision()))))?;
    }
    Ok(verdict)
}

/// Why the ledger will not repeat an `allowed`, if that is what `error` says. It is an answer, and no failure to get one.
fn overtaken(error: &anyhow::Error) -> Option<&str> {
    let Error::Ledger { message, is_overtaken: true, .. } = error.downcast_ref()? else { return None };
    Some(message.split_once(&Objection::Overtaken(String::new()).to_string()).map_or(message, |(_, why)| why))
}

async fn ask(ledger: &Ledger, event: &Event, wait: bool) -> Result<AuthorizeResponse> {
    let mut notices = pin!(ledger.watch(&event.goal, 0));
    loop {
        let response = ledger.authorize(event).await?;
        if !wait || response.decided.as_ref().is_none_or(|decided| decided.decision() != Decision::Held) {
            return Ok(response);
        }
        eprintln!("{} is held; waiting for an answer.", plain(&event.id));
        while notices.try_next().await?.context("the notices ended")?.notice != Some(Notice::Resolved(event.id.clone()))
        {
        }
    }
}

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Only this goal, by its id or key. It need not exist yet [default: all]
    goal: Option<String>,
    /// Start after the notice with this number
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    after: u64,
}

pub async fn watch(args: WatchArgs, options: &Options) -> Result<Exit> {
    let (ledger, mut out) = (options.ledger().await?, output::stdout());
    let mut goal = args.goal.unwrap_or_default();
    // The ledger watches by id alone.
    if GoalKey::candidates(&goal).count() > 1
        && let Ok(found) = ledger.rpc().get_goal(GetGoalRequest { goal: goal.clone() }).await
    {
        goal = found.into_inner().goal.unwrap_or_default().goal;
    }
    let mut notices = pin!(ledger.watch(&goal, args.after));
    while let Some(notice) = notices.try_next().await? {
        json_line(&mut out, &notice)?;
        out.flush()?;
    }
    Ok(Exit::Fine)
}
