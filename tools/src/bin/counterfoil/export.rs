//! `export`: saving a whole goal as evidence.

use std::path::PathBuf;

use anyhow::Result;
use counterfoil::Error;
use counterfoil_proto::ledger::GetEvidenceRequest;

use crate::{Verdict, options::Options, output::Destination};

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// Where to save the evidence [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave all content out. The evidence still verifies
    #[arg(long)]
    withhold_content: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Verdict> {
    let mut destination = Destination::open(args.output.as_deref())?;
    let request = GetEvidenceRequest { goal: args.goal, withhold_content: args.withhold_content };
    let mut parts = options.ledger().await?.rpc().get_evidence(request).await.map_err(Error::from)?.into_inner();
    while let Some(part) = parts.message().await.map_err(Error::from)? {
        destination.out.write_all(&part.data)?;
    }
    destination.finish()?;
    Ok(Verdict::Fine)
}
