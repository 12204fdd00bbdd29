//! Telling a goal that was retired from one that is hidden. A retired goal ends in an event that says so, which the witnesses have seen.

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{Error, Ledger, Witness};
use counterfoil_proto::{
    event::{Entry, event::Kind},
    ledger::{GetGoalRequest, GetInclusionProofRequest},
    time::from_duration,
};
use counterfoil_record::read_record;
use counterfoil_rules::retention::is_short;
use counterfoil_tlog::{EventProof, GoalKey, Hash, Policy};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{examine::Problem, plan::Listed};

/// What the ledger gives in place of a retired goal's evidence.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    event: Entry,
    proof: String,
    /// When the witness saw the event before it, and when it saw this one, by its own word as in the plan. `None` if it has not.
    seen: [Option<Timestamp>; 2],
}

/// A goal whose retirement has verified.
#[derive(Serialize)]
pub struct Retirement {
    pub key: String,
    /// How many events went.
    pub events: u64,
    /// When that was, by the earlier of the ledger's clock and the witnesses'.
    pub time: Timestamp,
    /// Who asked, and why. Both are empty if the ledger's period had passed.
    pub by: String,
    pub reason: String,
    /// Whether that was under six months after the witness saw the last of those events.
    pub early: bool,
}

impl Retirement {
    /// The problem with a goal that was retired `early`.
    pub fn too_early(&self) -> Problem {
        let cause = match self.by.as_str() {
            "" => "The ledger's --retire-after removed it".into(),
            by => format!("{by} asked for it, with the reason \"{:.200}\"", self.reason),
        };
        let day = self.time.strftime("%F");
        let message =
            format!("retired on {day}, less than six months after its last event. That could hide a breach. {cause}");
        Problem { kind: "retired", message, goals: vec![self.key.clone()] }
    }
}

/// When the `witness` first cosigned the event at `index`.
async fn seen(witness: &Witness, key: GoalKey, index: u64) -> Result<Option<Timestamp>> {
    let proof = match witness.proof(key, index, 0).await {
        Err(Error::Witness { status: 404, .. }) => return Ok(None),
        proof => proof?,
    };
    let times = proof.checkpoint.note().signatures.iter().filter_map(|it| Some(it.as_cosignature()?.1));
    Ok(times.max().and_then(|seconds| Timestamp::from_second(seconds.try_into().ok()?).ok()))
}

/// `None` unless the ledger says that it has retired the goal with this `key`, and gives a proof.
pub async fn fetch(ledger: &Ledger, witness: &Witness, key: GoalKey) -> Result<Option<Saved>> {
    let ask = async {
        let goal = ledger.rpc().get_goal(GetGoalRequest { goal: key.exact() }).await?.into_inner().goal;
        let Some(event) = goal.and_then(|goal| goal.retirement) else { return Ok(None) };
        let request = GetInclusionProofRequest { goal: key.exact(), index: event.index() };
        Ok::<_, Error>(Some((event, ledger.rpc().get_inclusion_proof(request).await?.into_inner().proof)))
    };
    let Ok(Some((event, proof))) = ask.await else { return Ok(None) };
    // The position is the proof's, which will be verified.
    let index = proof.parse().map_or(0, |proof: EventProof| proof.index);
    let seen = [seen(witness, key, index.saturating_sub(1)).await?, seen(witness, key, index).await?];
    Ok(Some(Saved { event, proof, seen }))
}

impl Saved {
    /// Checks that it is the last event of the `goal` that a witness has listed, in the ledger with this `origin`.
    pub fn verify(&self, goal: &Listed, origin: &str, policy: &Policy) -> Result<Retirement> {
        let proven = self.proof.parse::<EventProof>()?.verify(policy)?;
        ensure!(proven.leaf == Hash::leaf(&self.event.record), "the proof is for another record");
        let is_own = proven.head.goal.to_string() == goal.key && proven.witnessed.checkpoint().origin == origin;
        ensure!(is_own, "the proof is for another goal, or another ledger");
        ensure!(proven.index + 1 >= goal.events.max(proven.head.size), "the witness saw events after it");
        let record = read_record(&self.event.record)?;
        let Some(Kind::Retired(retired)) = record.event.and_then(|event| event.kind) else {
            bail!("its last event does not retire it");
        };
        let own = record.received_time.context("its last event has no time")?.seconds;
        let witnessed = proven.witnessed.time().and_then(|seconds| seconds.try_into().ok());
        let time = Timestamp::from_second(own.min(witnessed.unwrap_or(i64::MAX)))?;
        let time = self.seen[1].map_or(time, |seen| seen.min(time));
        let kept = self.seen[0].and_then(|last| time.duration_since(last).try_into().ok());
        let early = is_short(from_duration(kept.unwrap_or_default()));
        Ok(Retirement {
            key: goal.key.clone(),
            events: proven.index,
            time,
            by: retired.by,
            reason: retired.reason,
            early,
        })
    }
}
