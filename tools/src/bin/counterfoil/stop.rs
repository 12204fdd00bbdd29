//! `stop`: stopping a goal or a branch, and seeing whether that worked.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    event::event,
    ledger::{Flight, Reaction, Reference, StopRequest, charge::Work, node::Kind},
    time,
};
use counterfoil_tlog::SignerKey;
use counterfoil_views::agent_name;
use serde_json::json;

use crate::{
    Exit,
    countersign::{self, KeyArg, Order},
    options::Options,
    output::{self, json_line, plain},
    show::readings,
};

pub const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// Only this branch: its agent's name, its handover's id, or that event's index, as '#3'
    // An unset variable in a script would otherwise stop the whole goal.
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    branch: Option<String>,
    /// Why. It is recorded as content
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Who stops it, as an opaque id
    #[arg(long = "as", value_name = "PERSON", env = "COUNTERFOIL_PERSON")]
    person: Option<String>,
    /// How long work has to end, such as 30s or 2m, up to an hour [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    key: KeyArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let Args { goal, branch: name, reason, person, grace, key, json } = args;
    let key = key.open()?;
    let person = countersign::person(person, key.as_ref(), options);
    let grace = grace.map(time::from_duration);
    let ledger = options.ledger().await?;
    let (branch, by_index, what) = match &name {
        Some(name) => {
            let (handover, agent) = find_branch(&ledger, &goal, name).await?;
            let by_index = format!("#{}", handover.index);
            let what = format!("The branch of {} ({by_index})", plain(agent_name(&agent)));
            (handover.id, by_index, what)
        }
        None => (String::new(), String::new(), "The goal".into()),
    };
    let order =
        StopRequest { goal: goal.clone(), branch: branch.clone(), by: person.unwrap_or_default(), reason, grace };
    let stop = ledger.rpc().stop(order.clone()).await.map_err(Error::from)?.into_inner();
    let (mut out, index) = (output::stdout(), stop.event.as_ref().map_or(0, |event| event.index));
    if !json {
        let how = if stop.repeated { "had been" } else { "is" };
        writeln!(out, "{what} {how} stopped, in event #{index}. Requests there are denied.\n")?;
        out.flush()?;
    }
    let signature = match &key {
        Some(key) => sign(&ledger, key, &order, index).await.context(countersign::UNSIGNED)?,
        None => None,
    };
    // An earlier stop is somebody else's to sign.
    let is_altered = key.is_some() && signature.is_none() && !stop.repeated;
    match signature {
        Some(index) if !json => writeln!(out, "Signed, in event #{index}.\n").and_then(|()| out.flush())?,
        None if is_altered => eprintln!("error: {}", countersign::not_as_ordered(index)),
        None if key.is_some() => eprintln!("warning: event #{index} is another order than yours, and is not signed"),
        _ => (),
    }
    let work = loop {
        let work = ledger
            .in_flight(&goal, &by_index, None)
            .await
            .context("the stop is recorded, but its effect is not known")?;
        if work.iter().all(|flight| flight.reaction() != Reaction::Awaited) {
            break work;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    };
    let tally = Tally::of(&work);
    if json {
        json_line(&mut out, &json!({"stop": stop, "work": work, "running": tally.running, "signature": signature}))?;
    } else {
        readings::in_flight(&mut out, &work)?;
        if !work.is_empty() {
            writeln!(out, "\n{}", tally.summary())?;
        } else if branch.is_empty() && had_closed(&ledger, &goal, index).await? {
            writeln!(out, "The goal had closed before the stop, and stays closed.")?;
        }
    }
    out.flush()?;
    let is_missed = name.as_ref() == Some(&branch) && warn_of_namesakes(&ledger, &goal, &branch).await?;
    Ok(if tally.confirmed == work.len() && !is_altered && !is_missed { Exit::Fine } else { Exit::Wrong })
}

/// Whether an agent still runs whose name is the `id` of the stopped branch. It may have chosen that id for a decoy.
async fn warn_of_namesakes(ledger: &Ledger, goal: &str, id: &str) -> Result<bool> {
    let mut work = ledger.in_flight(goal, "", None).await.context("the stop is recorded")?;
    work.retain(|flight| flight.agent == id && flight.work.is_none() && flight.running && flight.stop.is_none());
    if let Some(Reference { index, .. }) = work.first().and_then(|flight| flight.event.as_ref()) {
        let id = plain(id);
        eprintln!(
            "warning: {id} was taken as a handover's id. An agent of that name still runs; stop it with --branch '#{index}'"
        );
    }
    Ok(!work.is_empty())
}

/// Signs for the record of `stop` at `index`, if it is that, and gives the signature's index.
async fn sign(ledger: &Ledger, key: &SignerKey, stop: &StopRequest, index: u32) -> Result<Option<u32>> {
    let order = Order { goal: &stop.goal, by: &stop.by, reason: &stop.reason };
    // The ledger records a stop of the first agent's branch as one of the whole goal.
    let is_whole = !stop.branch.is_empty()
        && find_branch(ledger, &stop.goal, "").await.is_ok_and(|(top, _)| top.id == stop.branch);
    let branch = if is_whole { "" } else { &stop.branch };
    let checked = order.check(ledger, index, |event| match &event.kind {
        Some(event::Kind::Stopped(it)) if event.parent == branch && it.grace == stop.grace && it.ban.is_empty() => {
            Some(&it.by)
        }
        _ => None,
    });
    let Some(checked) = checked.await? else { return Ok(None) };
    checked.sign(ledger, key).await.map(Some)
}

/// What became of the work that the stop met.
#[derive(Default)]
pub struct Tally {
    pub confirmed: usize,
    pub running: usize,
    overdue: usize,
    defied: usize,
    doubted: usize,
}

impl Tally {
    pub fn of<'a>(work: impl IntoIterator<Item = &'a Flight>) -> Self {
        let mut tally = Self::default();
        for flight in work {
            tally.running += usize::from(flight.running);
            match flight.reaction() {
                Reaction::Confirmed if !flight.reported_late => tally.confirmed += 1,
                Reaction::Overdue => tally.overdue += 1,
                Reaction::Defied => tally.defied += 1,
                _ if flight.running => (),
                _ => tally.doubted += 1,
            }
        }
        tally
    }

    pub fn summary(&self) -> String {
        let Self { confirmed, running, overdue, defied, doubted } = self;
        let rest =
            [("Ended only after it", overdue), ("Began after it", defied), ("Reported too late to tell", doubted)];
        let rest = rest.iter().filter(|(_, pieces)| **pieces > 0).map(|(what, pieces)| format!(" {what}: {pieces}."));
        format!("Confirmed: {confirmed}. Still running after the grace period: {running}.{}", rest.collect::<String>())
    }
}

/// Whether the goal was closed before the event at index `stop`.
async fn had_closed(ledger: &Ledger, goal: &str, stop: u32) -> Result<bool> {
    let nodes = ledger.tree(goal, "").await?.nodes;
    let closes = nodes.into_iter().filter(|node| matches!(node.kind, Some(Kind::Closed(_))));
    Ok(closes.filter_map(|node| node.event).any(|close| close.index < stop))
}

/// The event that starts the branch called `name`, and the branch's agent.
async fn find_branch(ledger: &Ledger, goal: &str, name: &str) -> Result<(Reference, String)> {
    let top = ledger.receipt(goal, name).await?.into_iter().next().unwrap_or_default();
    match (top.event, top.work) {
        (Some(handover), Some(Work::Agent(agent))) => Ok((handover, agent)),
        _ => bail!("no event starts that branch; stop the whole goal"),
    }
}
