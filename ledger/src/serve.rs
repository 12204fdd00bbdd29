//! Starting and stopping the service.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use counterfoil_proto::time;
use counterfoil_service::{offer_backups, stop_signal};

use crate::{Ledger, Tuning, api::Api, cosign, custody, directory::DB, write};

/// How long a stopping ledger waits for its last events to be witnessed.
const LAST_COSIGNATURE: Duration = Duration::from_secs(5);

/// Serves `ledger` on `address` until SIGTERM or SIGINT.
pub fn serve(ledger: Arc<Ledger>, address: &str, tuning: Tuning) -> Result<()> {
    ledger.hold_for_start();
    // No backup can be under way. What is left stays noted, so a ledger whose disk fails still serves reads.
    if let Err(error) = ledger.store.with(|forest| custody::scrub(&ledger, forest, || false)) {
        tracing::error!("an erasure cannot be finished yet: {error}");
    }
    let (intake, writer) = write::start(ledger.clone(), tuning)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(async {
        let stopping = stop_signal()?;
        cosign::start(&ledger).await?;
        let served = ledger.clone();
        offer_backups(&ledger.directory, move |into| {
            // A copy from just before a checkpoint would be behind its witnesses without lacking any event.
            tokio::runtime::Handle::current().block_on(served.catch_up());
            served.store.snapshot(&into.join(DB))
        });
        tokio::spawn(custody::keep(ledger.clone(), intake.clone(), tuning.retention.map(time::from_duration)));
        Api::new(ledger.clone(), intake.clone(), stopping.clone()).server().serve(address, stopping).await?;
        ledger.within(LAST_COSIGNATURE, |progress| progress.witnessed.commit >= progress.committed).await;
        Ok(())
    });
    // The writer ends with the last handle to it.
    drop((runtime, intake));
    writer.join().map_err(|_| anyhow!("the writer failed"))?;
    served
}
