//! Fetching what an audit's folder still lacks.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger, Witness};
use counterfoil_proto::ledger::{GetEvidenceRequest, GetStatusRequest};
use counterfoil_tlog::GoalKey;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};

use super::{
    folder::{Folder, save},
    plan::{Listed, Plan},
    progress, retirement,
};
use crate::{alarms, output::Destination};

/// So many requests are under way at a time.
pub const AT_ONCE: usize = 16;
/// Before each attempt to get one goal's evidence.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(4)];
const RESUME: &str = "the audit was cut short; the same command resumes it";

/// Saves the goal's evidence, or else gives the ledger's answer.
async fn try_fetch(request: GetEvidenceRequest, ledger: &Ledger, path: &Path) -> Result<Result<(), Status>> {
    let mut file = Destination::open(Some(path))?;
    let mut parts = match ledger.rpc().get_evidence(request).await {
        Ok(answer) => answer.into_inner(),
        Err(status) => return Ok(Err(status)),
    };
    loop {
        match parts.message().await {
            Ok(Some(part)) => file.out.write_all(&part.data)?,
            Ok(None) => return file.finish().map(Ok),
            Err(status) => return Ok(Err(status)),
        }
    }
}

/// A ledger that is up, and keeps failing on one goal, must not be able to stall the audit with that. Its answer is kept in the evidence's place.
async fn fetch(goal: &Listed, plan: &Plan, ledger: &Ledger, witness: &Witness, folder: &Folder) -> Result<()> {
    let request =
        GetEvidenceRequest { goal: goal.key.parse::<GoalKey>()?.exact(), withhold_content: plan.wish.withhold_content };
    let mut said = String::new();
    for pause in PAUSES {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let Err(status) = try_fetch(request.clone(), ledger, &folder.evidence(&goal.key)).await? else { return Ok(()) };
        if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) {
            return Err(Error::from(status).into());
        }
        if status.code() == Code::FailedPrecondition
            && let Some(saved) = retirement::fetch(ledger, witness, goal.key.parse()?).await?
        {
            return save(&folder.retirement(&goal.key), &serde_json::to_vec(&saved)?);
        }
        ledger.rpc().get_status(GetStatusRequest {}).await.map_err(Error::from)?;
        witness.checkpoint(None).await?;
        said = status.message().into();
    }
    save(&folder.refusal(&goal.key), said.as_bytes())
}

pub async fn evidence(plan: &Plan, ledger: &Ledger, witness: &Witness, folder: &Folder) -> Result<()> {
    folder.prepare()?;
    let mut lacking = plan.chosen();
    lacking.retain(|goal| {
        goal.is_whole_at_ledger() && !folder.evidence(&goal.key).exists() && !folder.retirement(&goal.key).exists()
    });
    let bar = progress("Fetching", lacking.len());
    let fetches = stream::iter(lacking).map(|goal| fetch(goal, plan, ledger, witness, folder));
    fetches.buffer_unordered(AT_ONCE).inspect(|_| bar.inc(1)).try_collect::<()>().await.context(RESUME)
}

pub async fn alarms(witnesses: &[Witness], folder: &Folder) -> Result<()> {
    for witness in witnesses {
        for listed in witness.alarms().await.context(RESUME)?.into_iter().take(alarms::MOST) {
            folder.save_alarm(&alarms::complete(witness, listed).await.context(RESUME)?)?;
        }
    }
    Ok(())
}
