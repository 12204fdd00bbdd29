//! `erase`, `hold`, `holds` and `lift`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use counterfoil::Error;
use counterfoil_proto::ledger::{EraseRequest, EraseResponse, Hold, LiftHoldRequest, PlaceHoldRequest};

use crate::{
    Exit, ban, content,
    options::Options,
    output::{self, ListArgs, count, json_line, plain, table},
    person::Order,
};

// No value may be empty. An unset variable in a script would otherwise widen the erasure.
#[derive(clap::Args)]
pub struct EraseArgs {
    /// The goal's id or key [default: every goal that names the subject]
    #[arg(required_unless_present = "subject", value_parser = NonEmpty::new())]
    goal: Option<String>,
    /// Only this branch: its agent's name, its handover's id, or that event's index, as '#3'
    #[arg(long, requires = "goal", value_parser = NonEmpty::new())]
    branch: Option<String>,
    /// Only this event, by id or index, with the other reports of the same call
    #[arg(long, requires = "goal", value_parser = NonEmpty::new())]
    event: Option<String>,
    /// Only the events that have this id among their `subjects`
    #[arg(long, value_name = "ID", value_parser = NonEmpty::new())]
    subject: Option<String>,
    /// Only say what would be erased, and list the fields that quote it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    order: Order,
}

pub async fn erase(args: EraseArgs, options: &Options) -> Result<Exit> {
    let EraseArgs { goal, branch, event, subject, dry_run, order: Order { reason, person, json } } = args;
    let [goal, branch, event, subject] = [goal, branch, event, subject].map(Option::unwrap_or_default);
    let request = EraseRequest { goal, branch, event, subject, by: person.id(options), reason, dry_run };
    let response = options.ledger().await?.rpc().erase(request).await.map_err(Error::from)?.into_inner();
    let mut out = output::stdout();
    if json { json_line(&mut out, &response) } else { tell(&mut out, &response) }?;
    out.flush()?;
    let held = response.goals.iter().filter(|goal| !goal.holds.is_empty()).count();
    ensure!(held == 0, "content stays in {} on hold; erase again once that is lifted", count(held, "goal"));
    Ok(Exit::Fine)
}

fn tell(out: &mut impl Write, response: &EraseResponse) -> std::io::Result<()> {
    for erasure in &response.goals {
        let mut what = format!("{} of {}", count(erasure.fields, "field"), count(erasure.events, "event"));
        if erasure.quoting_fields > 0 {
            what += &format!(" and {} elsewhere quoting them", count(erasure.quoting_fields, "field"));
        }
        let done = match &erasure.event {
            Some(event) => format!("erased {what}, as event #{} records", event.index),
            None if erasure.events == 0 => {
                "none of the chosen events has content left, so no copies were looked for".into()
            }
            None if erasure.unrecorded => format!("erased {what}. The ledger has halted, so no event records that"),
            None if erasure.holds.is_empty() => format!("would erase {what}"),
            None => format!("KEPT {what}, because of {}", erasure.holds.join(" and ")),
        };
        writeln!(out, "{}", plain(&format!("goal {}: {done}.", erasure.goal)))?;
        erasure.quoting.iter().try_for_each(|event| writeln!(out, "  {}", content::quotes(event)))?;
        let unlisted =
            erasure.quoting_fields.saturating_sub(erasure.quoting.iter().map(|it| it.fields.len() as u64).sum());
        if unlisted > 0 {
            writeln!(out, "  and {}", count(unlisted, "more field"))?;
        }
    }
    match response.goals.is_empty() {
        true => writeln!(out, "No event names that subject."),
        false => tell_copies(out, &response.bucket_copies),
    }
}

/// Says `why` the ledger's bucket keeps what is removed from it, if it does.
pub fn tell_copies(out: &mut impl Write, why: &str) -> std::io::Result<()> {
    if why.is_empty() {
        return Ok(());
    }
    writeln!(out, "NOT GONE from the bucket until it deletes its old versions: the bucket {}.", plain(why))
}

#[derive(clap::Args)]
pub struct HoldArgs {
    /// The goals' ids or keys
    #[arg(required = true, value_name = "GOAL")]
    goals: Vec<String>,
    #[command(flatten)]
    order: Order,
}

pub async fn hold(args: HoldArgs, options: &Options) -> Result<Exit> {
    let HoldArgs { goals, order: Order { reason, person, json } } = args;
    let request = PlaceHoldRequest { goals, by: person.id(options), reason };
    let placed = options.ledger().await?.rpc().place_hold(request).await.map_err(Error::from)?.into_inner();
    confirm(&placed.hold.unwrap_or_default(), json, "keeps the content of", "from being erased, until it is lifted")
}

#[derive(clap::Args)]
pub struct LiftArgs {
    /// The id of the hold, the incident or the ban, as `holds` or `bans` shows it
    id: String,
    #[command(flatten)]
    order: Order,
}

pub async fn lift(args: LiftArgs, options: &Options) -> Result<Exit> {
    if args.id.starts_with(ban::ID_PREFIX) {
        return ban::lift(args.id, args.order, options).await;
    }
    let LiftArgs { id, order: Order { reason, person, json } } = args;
    let request = LiftHoldRequest { id, by: person.id(options), reason };
    let lifted = options.ledger().await?.rpc().lift_hold(request).await.map_err(Error::from)?.into_inner();
    confirm(&lifted.hold.unwrap_or_default(), json, "no longer keeps the content of", "from being erased")
}

fn confirm(hold: &Hold, json: bool, before: &str, after: &str) -> Result<Exit> {
    let mut out = output::stdout();
    if json {
        json_line(&mut out, hold)?;
    } else {
        writeln!(out, "{} {before} {} {after}.", plain(&hold.id), count(hold.goals.len(), "goal"))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

pub async fn list(args: ListArgs, options: &Options) -> Result<Exit> {
    let (holds, mut out) = (options.ledger().await?.holds().await?, output::stdout());
    if args.json {
        holds.iter().try_for_each(|hold| json_line(&mut out, hold))?;
    } else if holds.is_empty() {
        writeln!(out, "No goal is on hold.")?;
    } else {
        let since = |hold: &Hold| output::time(hold.time.unwrap_or_default().seconds.unsigned_abs());
        let row = |hold: &Hold| [hold.id.clone(), since(hold), hold.by.clone(), hold.goals.join(", ")];
        table(&mut out, ["ID", "SINCE", "BY", "GOALS"], holds.iter().map(row))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}
