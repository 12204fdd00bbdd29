//! `policy`: getting from a witness the keys by which to verify one ledger.

use std::path::PathBuf;

use anyhow::{Context, Result};
use counterfoil_tlog::Policy;

use crate::{
    Exit,
    options::Options,
    output::{Destination, plain},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to save the policy [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let url = options.witness_url().context("say which witness you trust, with --witness URL")?;
    let witness = options.witness(url, &options.origin()?)?;
    // A witness does not know by which address it is reached.
    let with_url = |line: &str| {
        if line.starts_with("witness ") { format!("{line} {}\n", witness.url()) } else { format!("{line}\n") }
    };
    let text: String = witness.policy().await?.lines().map(with_url).collect();
    let policy: Policy = text.parse().context("the witness's answer is no policy")?;
    let mut destination = Destination::open(args.output.as_deref())?;
    destination.out.write_all(text.as_bytes())?;
    destination.finish()?;
    for listed in policy.witnesses() {
        eprintln!("This trusts {}. Have the witness's operator confirm that key.", plain(&listed.key.to_string()));
    }
    Ok(Exit::Fine)
}
