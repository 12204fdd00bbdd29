//! `up`: a ledger and a witness on this machine.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use counterfoil::local::Pair;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Exit, examples};

#[derive(clap::Args)]
pub struct Args {
    /// Where both keep their data. It is set up at first, and used again after that
    #[arg(default_value = "counterfoil-data")]
    dir: PathBuf,
    /// The ledger's address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// The witness's address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    witness_listen: String,
    /// Load four example goals, one of them with a request that waits for approval
    #[arg(long)]
    examples: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let pair = Pair::prepare(&std::path::absolute(&args.dir)?)?;
    let (mut ledger, mut witness) = pair
        .start(&args.listen, &args.witness_listen)
        .context("if an address is in use, give `up` others with --listen and --witness-listen")?;
    if args.examples {
        examples::load(&pair, &ledger, &witness)?;
    }
    let policy = pair.policy().display().to_string().replace('\'', r"'\''");
    println!("# A ledger and its witness are running. Ctrl-C stops them; their data stays. In another shell:");
    println!("export COUNTERFOIL_LEDGER={}", ledger.url);
    println!("export COUNTERFOIL_WITNESS={}", witness.url);
    println!("export COUNTERFOIL_POLICY='{policy}'");
    println!("export OTEL_EXPORTER_OTLP_ENDPOINT={}", ledger.url);
    println!("# A witness that you run yourself proves nothing to others. For that, someone else must run one.");
    println!("# To verify a file in a browser, open {}/", witness.url);
    println!("# The console is at {}/", ledger.url);

    let was_asked = loop {
        tokio::select! {
            biased;
            _ = interrupt.recv() => break true,
            _ = terminate.recv() => break true,
            () = tokio::time::sleep(Duration::from_millis(200)) => {
                if ledger.child.try_wait()?.or(witness.child.try_wait()?).is_some() {
                    break false;
                }
            }
        }
    };
    let (ledger, witness) = (ledger.stop()?, witness.stop()?);
    ensure!(was_asked, "a service ended by itself (ledger: {ledger}, witness: {witness}); its reason is above");
    Ok(Exit::Fine)
}
