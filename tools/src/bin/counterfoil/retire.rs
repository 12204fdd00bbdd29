//! `retire`.

use std::io::Write;

use anyhow::Result;
use counterfoil::Error;
use counterfoil_proto::ledger::RetireRequest;

use crate::{
    Exit,
    custody::tell_copies,
    options::Options,
    output::{self, count, json_line, plain},
    person::Person,
};

#[derive(clap::Args)]
pub struct Args {
    /// The goals' ids or keys
    #[arg(required = true, value_name = "GOAL")]
    goals: Vec<String>,
    /// Why. It stays on the record for good, so keep personal data out of it
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Say what would be retired, and retire nothing
    #[arg(long)]
    dry_run: bool,
    /// Also retire a goal that is damaged, has content whose retention has not expired, or has had an event in the last six
    /// months. The last of these makes every audit of its period fail
    #[arg(long)]
    early: bool,
    #[command(flatten)]
    person: Person,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { goals, reason, dry_run, early, person, json }: Args, options: &Options) -> Result<Exit> {
    let request = RetireRequest { goals: goals.clone(), by: person.id(options), reason, dry_run, early };
    let retired = options.ledger().await?.rpc().retire(request).await.map_err(Error::from)?.into_inner();
    let mut out = output::stdout();
    if json {
        json_line(&mut out, &retired)?;
    } else {
        for (name, goal) in goals.iter().zip(&retired.goals) {
            let last = goal.events.saturating_sub(1);
            let done = match goal.retirement {
                Some(_) => format!("retired with its {}, as event #{last} records", count(last, "event")),
                None => format!("would be retired with its {}", count(goal.events, "event")),
            };
            writeln!(out, "goal {}: {done}.", plain(name))?;
        }
        tell_copies(&mut out, &retired.bucket_copies)?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}
