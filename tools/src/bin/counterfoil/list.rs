//! `goals` and `events`. Both follow the pages to the end.

use std::io::Write;

use anyhow::Result;
use counterfoil::Error;
use counterfoil_proto::ledger::{ListEventsRequest, ListGoalsRequest, Order};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Verdict,
    options::{Options, Source, parse_time},
    output::{self, json_line, plain},
};

const PAGE_SIZE: u32 = 1000;

#[derive(clap::Args)]
pub struct GoalsArgs {
    /// Whom to ask. The witness knows goals by key alone, and the operator cannot hide one from its list
    /// [default: the ledger, unless only --witness is given]
    #[arg(long, value_name = "SERVICE")]
    from: Option<Source>,
    /// Only goals first seen at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only goals first seen before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// List the newest first
    #[arg(long)]
    newest: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub async fn goals(args: GoalsArgs, options: &Options) -> Result<Verdict> {
    let (mut out, mut listed) = (output::stdout(), 0);
    let mut print = |goal: Value| {
        listed += 1;
        if args.json {
            return json_line(&mut out, &goal);
        }
        if listed == 1 {
            writeln!(out, "{:20}  {:>8}  GOAL", "FIRST SEEN", "EVENTS")?;
        }
        let text = |field: &str| plain(goal[field].as_str().unwrap_or_default());
        writeln!(out, "{:.19}Z  {:>8}  {}", text("first_seen"), goal["events"].to_string(), text("goal"))
    };
    if args.from.map_or(options.names_only_witness, |from| from == Source::Witness) {
        from_witness(&args, options, &mut print).await?;
    } else {
        from_ledger(&args, options, &mut print).await?;
    }
    if listed == 0 && !args.json {
        eprintln!("No goals.");
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

async fn from_ledger(
    args: &GoalsArgs,
    options: &Options,
    mut print: impl FnMut(Value) -> std::io::Result<()>,
) -> Result<()> {
    let mut rpc = options.ledger().await?.rpc();
    let mut request = ListGoalsRequest {
        page_size: PAGE_SIZE,
        page_token: String::new(),
        since: args.since.map(Into::into),
        until: args.until.map(Into::into),
        order: if args.newest { Order::Newest } else { Order::Oldest }.into(),
    };
    loop {
        let page = rpc.list_goals(request.clone()).await.map_err(Error::from)?.into_inner();
        page.goals.iter().try_for_each(|goal| print(serde_json::to_value(goal)?))?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(());
        }
    }
}

async fn from_witness(
    args: &GoalsArgs,
    options: &Options,
    mut print: impl FnMut(Value) -> std::io::Result<()>,
) -> Result<()> {
    let witness = &options.witnesses()?[0];
    let mut query = vec![("page_token", String::new()), ("page_size", PAGE_SIZE.to_string())];
    query.extend(args.since.map(|time| ("since", time.to_string())));
    query.extend(args.until.map(|time| ("until", time.to_string())));
    query.extend(args.newest.then(|| ("order", "newest".to_owned())));
    loop {
        let page = witness.goals(&query).await?;
        for goal in page.goals {
            print(json!({"goal": goal.key, "key": goal.key, "events": goal.events, "first_seen": goal.first_seen}))?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        query[0].1 = page.next_page_token;
    }
}

#[derive(clap::Args)]
pub struct EventsArgs {
    /// The goal's id or key
    goal: String,
    /// Only the event at this position, counted from 0
    index: Option<u32>,
    /// Leave all content out
    #[arg(long)]
    withhold_content: bool,
}

pub async fn events(args: EventsArgs, options: &Options) -> Result<Verdict> {
    let (mut rpc, mut out) = (options.ledger().await?.rpc(), output::stdout());
    let mut request = ListEventsRequest {
        goal: args.goal,
        page_size: if args.index.is_some() { 1 } else { PAGE_SIZE },
        page_token: String::new(),
        start: args.index.unwrap_or(0),
        withhold_content: args.withhold_content,
    };
    loop {
        let page = rpc.list_events(request.clone()).await.map_err(Error::from)?.into_inner();
        anyhow::ensure!(!page.entries.is_empty(), "the goal has no event {}; they are counted from 0", request.start);
        page.entries.iter().try_for_each(|entry| json_line(&mut out, entry))?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || args.index.is_some() {
            out.flush()?;
            return Ok(Verdict::Fine);
        }
    }
}
