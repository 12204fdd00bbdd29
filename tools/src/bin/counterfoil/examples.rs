//! The examples that are built in, for `demo` and `up --examples`.

use std::{env, fs, process::Command};

use anyhow::{Result, ensure};
use counterfoil::local::{Pair, Service};

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/", $name))
    };
}

pub const TRACE: &str = example!("pydantic-ai/traces.jsonl");
pub const OVERSTEP: &str = example!("overstep/events.jsonl");
pub const OVERSTEP_COVER_UP: &str = example!("overstep/cover-up.jsonl");
pub const OVERSTEP_ENDS: &str = example!("overstep/ends.jsonl");
pub const OVERSTEP_REQUEST: &str = example!("overstep/request.jsonl");
pub const INCIDENT: &str = example!("overstep/incident.toml");

/// This program, set to use the services of `pair`, which are at these `urls`.
pub fn command(pair: &Pair, urls: &[String; 2]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    // The user's own ledger and credentials have no part in this.
    let theirs =
        env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"COUNTERFOIL_"));
    theirs
        .fold(&mut command, Command::env_remove)
        .envs(["COUNTERFOIL_LEDGER", "COUNTERFOIL_WITNESS"].into_iter().zip(urls));
    command.env("COUNTERFOIL_POLICY", pair.policy()).current_dir(&pair.dir);
    Ok(command)
}

/// Sends the examples to a running ledger. Doing so again changes nothing.
pub fn load(pair: &Pair, ledger: &Service, witness: &Service) -> Result<()> {
    let (file, urls) = (tempfile::NamedTempFile::new()?, [ledger.url.clone(), witness.url.clone()]);
    for (verb, text) in [
        ("append", example!("invoice.jsonl")),
        ("import", TRACE),
        ("append", OVERSTEP),
        ("append", example!("pipeline/open.jsonl")),
        ("authorize", example!("pipeline/handover.jsonl")),
    ] {
        fs::write(&file, text)?;
        let done = command(pair, &urls)?.arg(verb).arg(file.path()).output()?;
        // That request is meant to be held.
        let is_done = done.status.success() || verb == "authorize" && done.status.code() == Some(1);
        ensure!(is_done, "cannot load the examples: {}", String::from_utf8_lossy(&done.stderr).trim_end());
    }
    Ok(())
}
