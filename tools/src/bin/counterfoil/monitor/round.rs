//! One look at everyone. Every checkpoint, new or remembered, must be a beginning of the largest.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use anyhow::Result;
use counterfoil_tlog::{Checkpoint, Hash, Policy, SignedCheckpoint};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    memory::{Behind, Memory},
    party::Party,
};

#[derive(Serialize)]
pub struct Finding {
    /// `split-view`, `rollback`, `stale` or `alarm`.
    kind: &'static str,
    message: String,
    /// Files that show it.
    evidence: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Round {
    pub sizes: BTreeMap<String, u64>,
    pub findings: Vec<Finding>,
    /// Who could not be checked, and why.
    pub unchecked: BTreeMap<String, String>,
}

/// What one party said before, and says now.
struct View<'a> {
    party: &'a Party<'a>,
    before: Option<SignedCheckpoint>,
    now: Option<SignedCheckpoint>,
}

fn size(signed: &Option<SignedCheckpoint>) -> u64 {
    signed.as_ref().map_or(0, |signed| signed.claim().size)
}

impl Round {
    pub async fn look(parties: &[Party<'_>], policy: &Policy, memory: &Memory, stale_after: Duration) -> Result<Self> {
        let (mut round, mut views) = (Self::default(), Vec::new());
        let mut answers =
            join_all(parties.iter().filter(|party| !party.is_ledger()).map(|party| party.checkpoint(policy))).await;
        answers.extend(
            join_all(parties.iter().filter(|party| party.is_ledger()).map(|party| party.checkpoint(policy))).await,
        );
        for (party, answer) in parties.iter().zip(answers) {
            let now =
                answer.inspect_err(|why| drop(round.unchecked.insert(party.name.clone(), format!("{why:#}")))).ok();
            round.sizes.extend(now.as_ref().map(|now| (party.name.clone(), size(now))));
            views.push(View { party, before: memory.checkpoint(&party.stem)?, now: now.flatten() });
        }

        let all = views
            .iter()
            .flat_map(|view| [&view.before, &view.now].into_iter().flatten().map(move |signed| (view.party, signed)));
        let largest = all.max_by_key(|(_, signed)| signed.claim().size);
        for view in &views {
            if let Some(largest) = largest {
                round.check_rollback(view, largest.1, memory)?;
                round.check_history(view, largest, parties, memory).await?;
            }
            if !view.party.is_ledger() {
                round.check_pace(view, largest.map_or(0, |(_, signed)| signed.claim().size), memory, stale_after)?;
            }
        }
        for (party, alarms) in parties.iter().zip(join_all(parties.iter().map(Party::alarms)).await) {
            for alarm in alarms {
                if let (file, true) = memory.keep_evidence(&alarm.to_string())? {
                    let message = format!("{} refused the ledger: {}", party.name, alarm["message"]);
                    round.findings.push(Finding { kind: "alarm", message, evidence: vec![file] });
                }
            }
        }

        // After a finding the old checkpoints stay, so that it is found again until it has been put right.
        for view in
            views.iter().filter(|view| round.findings.is_empty() && !round.unchecked.contains_key(&view.party.name))
        {
            view.now.iter().try_for_each(|now| memory.set_checkpoint(&view.party.stem, now))?;
        }
        Ok(round)
    }

    fn find<'a>(
        &mut self,
        kind: &'static str,
        message: String,
        shown_by: impl IntoIterator<Item = &'a SignedCheckpoint>,
        memory: &Memory,
    ) -> Result<()> {
        let evidence = shown_by
            .into_iter()
            .map(|signed| Ok(memory.keep_evidence(&signed.to_string())?.0))
            .collect::<Result<_>>()?;
        self.findings.push(Finding { kind, message, evidence });
        Ok(())
    }

    fn check_rollback(&mut self, view: &View<'_>, largest: &SignedCheckpoint, memory: &Memory) -> Result<()> {
        // The ledger signed every checkpoint there is, so it may be behind none of them.
        let earlier = if view.party.is_ledger() { Some(largest) } else { view.before.as_ref() };
        match (earlier, self.sizes.get(&view.party.name)) {
            (Some(earlier), Some(now)) if *now < earlier.claim().size => {
                let message = format!(
                    "{} signed a checkpoint of size {}, and now has size {now}",
                    view.party.name,
                    earlier.claim().size
                );
                self.find("rollback", message, [earlier].into_iter().chain(&view.now), memory)
            }
            _ => Ok(()),
        }
    }

    async fn check_history(
        &mut self,
        view: &View<'_>,
        (holder, largest): (&Party<'_>, &SignedCheckpoint),
        parties: &[Party<'_>],
        memory: &Memory,
    ) -> Result<()> {
        for signed in [&view.now, &view.before].into_iter().flatten() {
            let (own, name) = (signed.claim(), &view.party.name);
            match root_within(largest.claim(), own.size, parties).await {
                Some(root) if root == own.root => (),
                Some(_) => {
                    let (other, size) = (&holder.name, largest.claim().size);
                    let message = format!(
                        "the ledger signed two histories: one of size {} seen at {name}, one of size {size} at {other}",
                        own.size
                    );
                    return self.find("split-view", message, [signed, largest], memory);
                }
                None => {
                    let why = format!("nobody proves that size {} continues size {}", largest.claim().size, own.size);
                    for party in [name, &holder.name] {
                        self.unchecked.entry(party.clone()).or_insert(why.clone());
                    }
                }
            }
        }
        Ok(())
    }

    /// A witness is stale if it has not got to where the log was `stale_after` ago, or could not be checked since.
    fn check_pace(&mut self, view: &View<'_>, largest: u64, memory: &Memory, stale_after: Duration) -> Result<()> {
        let (now, name) = (Timestamp::now(), &view.party.name);
        let has_reached = |wanted| !self.unchecked.contains_key(name) && size(&view.now) >= wanted;
        let still = memory.behind(&view.party.stem)?.filter(|behind| !has_reached(behind.size));
        let behind = still.or((!has_reached(largest)).then_some(Behind { size: largest, since: now }));
        memory.set_behind(&view.party.stem, behind)?;
        if let Some(Behind { size, since }) =
            still.filter(|behind| now.duration_since(behind.since).unsigned_abs() >= stale_after)
        {
            self.find(
                "stale",
                format!("{name} has not been seen to cosign size {size}, which has existed since {since:.0}"),
                [],
                memory,
            )?;
        }
        Ok(())
    }
}

/// The root that the tree of `largest` had at `size`, from whoever can prove it first. A bad proof blames nobody.
async fn root_within(largest: &Checkpoint, size: u64, parties: &[Party<'_>]) -> Option<Hash> {
    if size == 0 || size == largest.size {
        return Some(if size == 0 { Hash::empty_root() } else { largest.root });
    }
    let asking: FuturesUnordered<_> = parties.iter().map(|party| party.root_within(largest, size)).collect();
    std::pin::pin!(asking.filter_map(std::future::ready)).next().await
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.sizes.iter().map(|(party, size)| format!("{party} at {size}")).collect();
        if !sizes.is_empty() {
            writeln!(f, "{}", sizes.join(", "))?;
        }
        self.unchecked
            .iter()
            .try_for_each(|(party, why)| writeln!(f, "not checked: {party}: {}", why.replace('\n', " ")))?;
        for Finding { kind, message, evidence } in &self.findings {
            let files: String = evidence.iter().map(|file| format!(" [{}]", file.display())).collect();
            writeln!(f, "{}: {message}{files}", kind.to_uppercase())?;
        }
        Ok(())
    }
}
