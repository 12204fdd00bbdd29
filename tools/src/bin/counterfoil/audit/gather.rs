//! Fetching what an audit's folder still lacks.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger, Witness};
use counterfoil_proto::ledger::{GetEvidenceRequest, GetStatusRequest};
use counterfoil_tlog::{GoalKey, Policy};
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

/// What it takes to fetch the evidence of a plan's goals.
pub struct Gatherer<'a> {
    pub plan: &'a Plan,
    pub ledger: &'a Ledger,
    pub witness: &'a Witness,
    pub policy: &'a Policy,
    pub folder: &'a Folder,
}

impl Gatherer<'_> {
    /// Saves what is needed of the `goal`, or else gives the ledger's answer. An older goal is first fetched without content,
    /// which adds no event to it. That is all, if it gained only housekeeping.
    async fn attempt(&self, goal: &Listed) -> Result<Result<(), Status>> {
        let Self { plan, ledger, policy, folder, .. } = *self;
        let key: GoalKey = goal.key.parse()?;
        let request = |withhold_content| GetEvidenceRequest { goal: key.exact(), withhold_content };
        if goal.began_earlier() {
            let path = folder.unsorted(&goal.key);
            if let Err(status) = try_fetch(request(true), ledger, &path).await? {
                return Ok(Err(status));
            }
            let sort = {
                let (goal, path, origin, policy) = (goal.clone(), path.clone(), plan.origin.clone(), policy.clone());
                move || {
                    anyhow::Ok(goal.open(&path, &origin, &policy)?.is_ok_and(|it| goal.gained_only_housekeeping(&it)))
                }
            };
            if tokio::task::spawn_blocking(sort).await?? {
                fs::rename(&path, folder.housekeeping(&goal.key))?;
                return Ok(Ok(()));
            }
            fs::remove_file(&path)?;
        }
        try_fetch(request(plan.wish.withhold_content), ledger, &folder.evidence(&goal.key)).await
    }

    /// A ledger that is up, and keeps failing on one goal, must not be able to stall the audit with that. Its answer is kept in the evidence's place.
    async fn fetch(&self, goal: &Listed) -> Result<()> {
        let Self { ledger, witness, folder, .. } = *self;
        let mut said = String::new();
        for pause in PAUSES {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let Err(status) = self.attempt(goal).await? else { return Ok(()) };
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

    /// Fetches those of the `goals` that the folder lacks.
    async fn fetch_all(&self, goals: &[&Listed]) -> Result<()> {
        let is_saved = |key| {
            [Folder::evidence, Folder::retirement, Folder::housekeeping]
                .iter()
                .any(|path| path(self.folder, key).exists())
        };
        let lacking = Vec::from_iter(goals.iter().filter(|goal| goal.is_whole_at_ledger() && !is_saved(&goal.key)));
        let bar = progress("Fetching", lacking.len());
        let fetches = stream::iter(lacking).map(|goal| self.fetch(goal));
        fetches.buffer_unordered(AT_ONCE).inspect(|_| bar.inc(1)).try_collect::<()>().await.context(RESUME)
    }

    /// Fetches all that [`Plan::chosen`] will name. For each goal that turns out to have gained only housekeeping, another is drawn.
    pub async fn evidence(&self) -> Result<()> {
        self.folder.prepare()?;
        self.fetch_all(&Vec::from_iter(self.plan.goals.iter().filter(|goal| goal.retired))).await?;
        let (mut undrawn, mut places) = (self.plan.in_drawing_order().into_iter(), self.plan.sample_size());
        while places > 0 {
            let drawn = Vec::from_iter(undrawn.by_ref().take(places));
            self.fetch_all(&drawn).await?;
            places = drawn.iter().filter(|goal| self.folder.has_only_housekeeping(&goal.key)).count();
        }
        Ok(())
    }
}

pub async fn alarms(witnesses: &[Witness], folder: &Folder) -> Result<()> {
    for witness in witnesses {
        for listed in witness.alarms().await.context(RESUME)?.into_iter().take(alarms::MOST) {
            folder.save_alarm(&alarms::complete(witness, listed).await.context(RESUME)?)?;
        }
    }
    Ok(())
}
