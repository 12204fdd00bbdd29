//! `retire`.

use std::io::Write;

use anyhow::Result;
use counterfoil::Error;
use counterfoil_proto::ledger::RetireRequest;

use crate::{
    Verdict,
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
    #[command(flatten)]
    person: Person,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { goals, reason, person, json }: Args, options: &Options) -> Result<Verdict> {
    let request = RetireRequest { goals: goals.clone(), by: person.id(options), reason, ..Default::default() };
    let retired = options.ledger().await?.rpc().retire(request).await.map_err(Error::from)?.into_inner();
    let mut out = output::stdout();
    if json {
        json_line(&mut out, &retired)?;
    } else {
        for (name, goal) in goals.iter().zip(&retired.goals) {
            let last = goal.events.saturating_sub(1);
            writeln!(
                out,
                "goal {}: retired with its {}, as event #{last} records.",
                plain(name),
                count(last, "event")
            )?;
        }
    }
    out.flush()?;
    Ok(Verdict::Fine)
}
