//! Keeping one witness up to date. Nothing that a witness says is believed unless a signature shows it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use counterfoil_tlog::{Note, PolicyWitness, Signature};

use super::remote::{Answer, Remote};
use crate::Ledger;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

struct Follower {
    ledger: Arc<Ledger>,
    witness: PolicyWitness,
    remote: Remote,
    /// Where the witness is thought to be.
    at: u64,
    /// Whether it has cosigned that size since this was last in doubt.
    is_confirmed: bool,
    /// How often it has disputed its position since it last grew.
    conflicts: u32,
}

pub(super) async fn follow(ledger: Arc<Ledger>, witness: PolicyWitness, remote: Remote) {
    let at = ledger.progress().witnessed.size;
    let mut follower = Follower { ledger, witness, remote, at, is_confirmed: false, conflicts: 0 };
    let (mut pause, mut complaint) = (FIRST_PAUSE, None);
    loop {
        let (stepped, name) = (follower.step().await, &follower.witness.name);
        match stepped {
            Ok(()) if follower.is_confirmed => {
                pause = FIRST_PAUSE;
                if complaint.take().is_some() {
                    tracing::info!("witness {name} cosigns again");
                }
            }
            Ok(()) => (),
            Err(error) => {
                let why = format!("{error:#}");
                if complaint.as_ref() != Some(&why) {
                    tracing::warn!("witness {name} is not cosigning, and will be asked again: {}", why.escape_debug());
                }
                complaint = Some(why);
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

impl Follower {
    async fn step(&mut self) -> Result<()> {
        let at = self.at;
        if self.is_confirmed {
            self.ledger.until(|progress| progress.published.size > at).await;
        }
        // In doubt, the witness is shown what it has already signed. That also fetches a cosignature that got lost.
        let target = if self.is_confirmed || at == 0 { self.ledger.next_target(at) } else { at };
        let (mark, answer) = self.remote.send(&self.ledger, at, target).await?;
        match answer {
            Answer::Cosigned(lines) => {
                let note = Note {
                    text: mark.checkpoint(&self.ledger.origin).to_string(),
                    signatures: Signature::parse_lines(&lines)?,
                };
                let (cosignature, _) =
                    self.witness.key.check(&note)?.context("it signs with another key than the policy's")?;
                let (cosignature, size) = (cosignature.clone(), mark.size);
                self.ledger.with(move |ledger, forest| ledger.keep(forest, &mark, cosignature)).await?;
                (self.at, self.is_confirmed) = (size, true);
                self.conflicts = if size > at { 0 } else { self.conflicts };
            }
            Answer::Conflict { size } => {
                if self.ledger.with(move |_, forest| forest.mark_at_or_before(size)).await?.size != size {
                    bail!("it claims to have seen a checkpoint of size {size}, which this ledger does not have");
                }
                (self.at, self.is_confirmed) = (size, false);
                self.conflicts += 1;
                if self.conflicts > 2 {
                    bail!("it keeps disputing the size that it last cosigned");
                }
            }
        }
        Ok(())
    }
}
