//! `monitor`: holding what the ledger and the witnesses say against each other, and against what they said before.

mod memory;
mod party;
mod round;

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use memory::Memory;
use party::Party;
use round::Round;
use serde_json::json;

use crate::{
    Exit,
    alarms::Known,
    options::Options,
    output::{self, json_line, plain},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to remember what was seen. It has each party's latest checkpoint as a file
    #[arg(long, value_name = "DIR", default_value = "counterfoil-monitor")]
    state: PathBuf,
    /// Look once and exit, as for cron. The exit status is 2 if someone could not be checked
    #[arg(long)]
    once: bool,
    /// The time between two looks, such as 30s or 5m
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = counterfoil_proto::time::parse_duration)]
    interval: Duration,
    /// How long a witness may be unreachable, or fail to reach a checkpoint that exists
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = counterfoil_proto::time::parse_duration)]
    stale_after: Duration,
    /// The pace at which the ledger asks the policy's witness NAME, such as community=5m. It may take twice that longer
    #[arg(long = "witness-pace", value_name = "NAME=DURATION", value_parser = parse_pace)]
    paces: Vec<(String, Duration)>,
    #[command(flatten)]
    known: Known,
    /// Print each look as a line of JSON
    #[arg(long)]
    json: bool,
}

fn parse_pace(text: &str) -> Result<(String, Duration), &'static str> {
    let (name, pace) = text.rsplit_once('=').ok_or("write NAME=DURATION, such as community=5m")?;
    Ok((name.into(), counterfoil_proto::time::parse_duration(pace)?))
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (policy, origin) = (options.policy()?, options.origin()?);
    let parties = Party::all(&policy, &origin, options)?;
    for (name, _) in &args.paces {
        ensure!(
            parties.iter().any(|party| party.is_witness(name)),
            "--witness-pace names {name:?}, which is no witness of the policy"
        );
    }
    // A witness may have to cosign the quorum target before it gets to a later checkpoint.
    let stale_after = |party: &Party<'_>| {
        let pace = args.paces.iter().find(|(name, _)| party.is_witness(name));
        args.stale_after + pace.map_or(Duration::ZERO, |(_, pace)| 2 * *pace)
    };
    let memory = Memory::open(&args.state, &origin)?;
    let mut last_said = String::new();
    loop {
        let round = Round::look(&parties, &policy, &memory, stale_after, &args.known.ids).await?;
        let mut out = output::stdout();
        if args.json {
            json_line(
                &mut out,
                &json!({"sizes": round.sizes, "problems": round.problems, "alarms": round.alarms, "unchecked": round.unchecked}),
            )?;
        } else if round.to_string() != last_said {
            last_said = round.to_string();
            last_said.lines().try_for_each(|line| writeln!(out, "{:.0} {}", jiff::Timestamp::now(), plain(line)))?;
        }
        out.flush()?;
        if !round.problems.is_empty() {
            return Ok(Exit::Wrong);
        }
        if args.once {
            ensure!(round.unchecked.is_empty(), "nothing wrong was found, but not everyone could be checked");
            return Ok(Exit::Fine);
        }
        tokio::time::sleep(args.interval).await;
    }
}
