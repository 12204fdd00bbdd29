//! The options by which a producer signs its events and keeps the ledger's acknowledgements.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use counterfoil::{Acks, FinishError, Ledger, Safeguards, Trouble};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{Exit, keygen, options::Options, output::plain};

/// At the end, a command waits so long for the ledger and the witnesses to make any progress.
const PATIENCE: Duration = Duration::from_secs(10);
/// So many troubles are printed.
const TOLD: usize = 100;

#[derive(Clone, clap::Args)]
pub struct SafeguardArgs {
    /// Check that each record says what was sent, and sign for it with this key, which `keygen` makes
    #[arg(long, value_name = "FILE", env = "COUNTERFOIL_KEY")]
    key: Option<PathBuf>,
    /// Add the ledger's signed acknowledgements to this file, and check that the witness gets what they promise. It needs --policy
    #[arg(long, value_name = "FILE", env = "COUNTERFOIL_ACKS")]
    acks: Option<PathBuf>,
}

impl SafeguardArgs {
    pub fn open(&self, options: &Options) -> Result<Safeguards> {
        let mut safeguards = Safeguards::default();
        if let Some(path) = &self.key {
            safeguards = safeguards.signing_with(keygen::read(path)?);
        }
        if let Some(path) = &self.acks {
            let policy = options.policy().context("--acks needs the ledger's key and the witness's")?;
            safeguards = safeguards.keeping(Acks::open(path, policy, options.witnesses()?)?);
        }
        Ok(safeguards)
    }

    /// The name and the id of the key that signs, or nothing.
    pub fn key_id(&self) -> Result<String> {
        let public = self.key.as_deref().map(keygen::read).transpose()?.map(|key| key.verifier().to_string());
        Ok(Vec::from_iter(public.unwrap_or_default().split('+').take(2)).join("+"))
    }

    /// Is cancelled at Ctrl-C or SIGTERM if there is any safeguard, so that what was stored can still be signed. A second signal ends
    /// the program.
    pub fn interruption(&self) -> Result<CancellationToken> {
        let interrupted = CancellationToken::new();
        if self.key.is_some() || self.acks.is_some() {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let told = interrupted.clone();
            tokio::spawn(async move {
                loop {
                    tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
                    if told.is_cancelled() {
                        std::process::exit(2);
                    }
                    eprintln!("Finishing with what was sent. Press Ctrl-C again to leave that unsigned or unchecked.");
                    told.cancel();
                }
            });
        }
        Ok(interrupted)
    }

    /// The ledger with these safeguards, which print what they find.
    pub async fn ledger(&self, options: &Options) -> Result<Ledger> {
        let (safeguards, told) = (self.open(options)?, AtomicUsize::new(0));
        let tell = move |trouble: Trouble| match told.fetch_add(1, Ordering::Relaxed) {
            TOLD => eprintln!("error: there is more of this, which is not shown"),
            so_far if so_far < TOLD => {
                let is_warning = matches!(trouble, Trouble::Unchecked { .. } | Trouble::Warned(..));
                eprintln!("{}: {}", if is_warning { "warning" } else { "error" }, plain(&trouble.to_string()));
            }
            _ => (),
        };
        Ok(options.ledger().await?.with_safeguards(safeguards, tell))
    }
}

/// Finishes the safeguards of a command that has so far come to this `outcome`. What was stored before a failure is signed too.
pub async fn finish(ledger: &Ledger, outcome: Result<Exit>) -> Result<Exit> {
    match (ledger.finish(PATIENCE).await, outcome?) {
        (Ok(()), verdict) => Ok(verdict),
        (Err(FinishError::Wrong), _) => Ok(Exit::Wrong),
        (Err(unsettled), _) => Err(unsettled.into()),
    }
}
