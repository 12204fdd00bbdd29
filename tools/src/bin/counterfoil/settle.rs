//! `settle`: declaring that work which never reported its end runs no longer.

use std::io::Write;

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{event::Money, ledger::SettleRequest};

use crate::{
    Exit, input,
    options::Options,
    output::{self, count, json_line},
    person::Order,
};

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// The call or handover, with all that runs below it: its id, or its index as '#3' [default: all that runs]
    // An unset variable in a script would otherwise settle the whole goal.
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    work: Option<String>,
    /// What that work itself cost, such as '0 EUR' [default: what it reserved]
    #[arg(long, value_name = "MONEY", requires = "work", value_parser = str::parse::<Money>)]
    cost: Option<Money>,
    #[command(flatten)]
    order: Order,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { goal, work, cost, order: Order { reason, person, json } } = args;
    let (ledger, mut out, has_cost) = (options.ledger().await?, output::stdout(), cost.is_some());
    let work = work_id(&ledger, &goal, work.unwrap_or_default()).await?;
    let request = SettleRequest { goal, work, by: person.id(options), reason, cost };
    let response = ledger.rpc().settle(request).await.map_err(Error::from)?.into_inner();
    if json {
        json_line(&mut out, &response)?;
    } else if let [first, rest @ ..] = &response.events[..] {
        let first = first.index;
        let events =
            rest.last().map_or(format!("event #{first}"), |last| format!("events #{first} to #{}", last.index));
        let counted = match (has_cost, rest) {
            (true, []) => "It counts at the cost that you gave.",
            (true, _) => "The work that you named counts at your cost, and the rest as if it had ended without one.",
            (false, _) => "It counts as if it had ended without a cost, so a call counts at what it reserved.",
        };
        writeln!(out, "Settled {} of work, in {events}. {counted}", count(response.events.len(), "piece"))?;
    } else {
        writeln!(out, "Nothing runs there, so nothing was settled.")?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

/// The id for which `name` stands. As for a branch, an id wins over an index that looks like it.
async fn work_id(ledger: &Ledger, goal: &str, name: String) -> Result<String> {
    let Some(index) = input::parse_index(&name).ok().filter(|_| name.starts_with('#')) else { return Ok(name) };
    let running = ledger.in_flight(goal, "", None).await?.into_iter().map(|flight| flight.event);
    // The receipt also has what was settled before, so that the command can be repeated.
    let billed = ledger.receipt(goal, "").await?.into_iter().map(|line| line.event);
    let work: Vec<_> = running.chain(billed).flatten().filter(|event| !event.id.is_empty()).collect();
    let found = work.iter().find(|event| event.id == name).or_else(|| work.iter().find(|event| event.index == index));
    let unknown = || format!("no work that runs begins at #{index}; `counterfoil show GOAL --in-flight` lists it all");
    Ok(found.with_context(unknown)?.id.clone())
}
