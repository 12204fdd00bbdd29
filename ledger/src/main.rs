//! `counterfoil-ledger`: records agents' handovers and tool calls, and has witnesses cosign them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::Parser;
use counterfoil_ledger::{Checked, Ledger, Tuning};
use counterfoil_tlog::VerifierKey;
use indicatif::{ProgressBar, ProgressStyle};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An append-only ledger of agents' handovers and tool calls.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Make a ledger's directory and key, and print the public key
    Init {
        /// A new or empty directory
        dir: PathBuf,
        /// The ledger's name for good, such as ledger.example.com/prod
        #[arg(long, value_name = "NAME")]
        origin: String,
    },
    /// Print the public keys again
    Keys {
        /// The ledger's directory
        dir: PathBuf,
    },
    /// Accept events and answer questions
    Serve {
        /// The ledger's directory
        dir: PathBuf,
        /// The address for gRPC, HTTP and OTLP
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
        listen: String,
        /// A tlog-policy file: the witnesses to ask, with their URLs, and the quorum
        #[arg(long, value_name = "FILE", env = "COUNTERFOIL_POLICY")]
        policy: PathBuf,
        #[command(flatten)]
        tuning: Tuning,
    },
    /// Rebuild every hash from the stored records, and name any damage. The directory must not be being served
    Check {
        /// The ledger's directory, or a backup of it
        dir: PathBuf,
    },
    /// Copy the directory, even while it is served. The copy holds the private keys and all content
    Backup {
        /// The ledger's directory
        dir: PathBuf,
        /// A new or empty directory
        copy: PathBuf,
    },
    /// Add a new key, and print it. The ledger signs with the old one too until that is retired
    Rotate {
        /// The ledger's directory
        dir: PathBuf,
    },
    /// Stop signing with a key, and delete it
    Retire {
        /// The ledger's directory
        dir: PathBuf,
        /// The public key
        #[arg(value_name = "VKEY")]
        key: VerifierKey,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    counterfoil_service::run(|| {
        match command {
            Command::Init { dir, origin } => println!("{}", counterfoil_ledger::init(&dir, &origin)?),
            Command::Keys { dir } => counterfoil_ledger::public_keys(&dir)?.iter().for_each(|key| println!("{key}")),
            Command::Serve { dir, listen, policy, tuning } => {
                let read = || anyhow::Ok(fs::read_to_string(&policy)?.parse()?);
                let policy = read().with_context(|| format!("cannot read the policy {}", policy.display()))?;
                counterfoil_ledger::serve(Ledger::open(&dir, policy)?, &listen, tuning)?;
            }
            Command::Check { dir } => return check(&dir),
            Command::Backup { dir, copy } => counterfoil_ledger::backup(&dir, &copy)?,
            Command::Rotate { dir } => println!("{}", counterfoil_ledger::rotate(&dir)?),
            Command::Retire { dir, key } => counterfoil_ledger::retire(&dir, &key)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn check(dir: &Path) -> anyhow::Result<ExitCode> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} events, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let checked = counterfoil_ledger::check(dir, &bar, |damage| bar.suspend(|| println!("DAMAGED: {damage}")));
    bar.finish_and_clear();
    let Checked { goals, events, damages, checkpoint } = checked?;
    match checkpoint {
        Some(last) if damages == 0 => {
            println!(
                "No damage. Events: {events}. Goals: {goals}. They make the root {} at size {}.",
                last.root, last.size
            );
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            println!(
                "Damaged places: {damages}. Restore the ledger from a backup; the witnesses still have every hash."
            );
            Ok(ExitCode::from(1))
        }
    }
}
