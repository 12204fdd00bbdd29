//! One look at everyone. Every checkpoint, new or remembered, must be part of one history.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail};
use counterfoil_tlog::{Checkpoint, Hash, Policy, SignedCheckpoint};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    memory::{Behind, Memory},
    party::Party,
};
use crate::alarms;

#[derive(Serialize)]
pub struct Problem {
    /// `split-view`, `rollback`, `stale`, `clock` or `alarm`.
    kind: &'static str,
    message: String,
    /// Files that show it.
    evidence: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Round {
    pub sizes: BTreeMap<String, u64>,
    pub problems: Vec<Problem>,
    /// The alarms that are new and no problem, because they prove nothing or are known.
    pub alarms: Vec<Problem>,
    /// Who could not be checked, and why.
    pub unchecked: BTreeMap<String, String>,
    /// Whose new checkpoint is part of a problem. Their old one is kept, so that it is found again until it is put right.
    disputed: BTreeSet<String>,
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
    pub async fn look(
        parties: &[Party<'_>],
        policy: &Policy,
        memory: &Memory,
        stale_after: impl Fn(&Party<'_>) -> Duration,
        known_alarms: &[String],
    ) -> Result<Self> {
        let (mut round, mut views) = (Self::default(), Vec::new());
        let mut answers =
            join_all(parties.iter().filter(|party| !party.is_ledger()).map(|party| party.checkpoint(policy))).await;
        answers.extend(
            join_all(parties.iter().filter(|party| party.is_ledger()).map(|party| party.checkpoint(policy))).await,
        );
        for (party, answer) in parties.iter().zip(answers) {
            let before = memory.checkpoint(&party.stem)?;
            // Nothing signs a 404, and any proxy can give one.
            let answer = answer.and_then(|now| {
                if now.is_none() && before.is_some() { bail!("it says that it has cosigned nothing") } else { Ok(now) }
            });
            let now =
                answer.inspect_err(|why| drop(round.unchecked.insert(party.name.clone(), format!("{why:#}")))).ok();
            round.sizes.extend(now.as_ref().map(|now| (party.name.clone(), size(now))));
            views.push(View { party, before, now: now.flatten() });
        }

        let sightings = views
            .iter()
            .flat_map(|view| [&view.before, &view.now].into_iter().flatten().map(move |signed| (view.party, signed)));
        let mut sightings: Vec<_> = sightings.collect();
        sightings.sort_by_key(|(_, signed)| signed.claim().size);
        let largest = sightings.last().map(|(_, signed)| *signed);
        round.check_history(sightings, parties, memory).await?;
        for view in &views {
            round.check_rollback(view, largest, memory)?;
            round.check_date(view, policy, memory)?;
            if !view.party.is_ledger() {
                round.check_pace(
                    view,
                    largest.map_or(0, |signed| signed.claim().size),
                    memory,
                    stale_after(view.party),
                )?;
            }
            if !round.disputed.contains(&view.party.name) && !round.unchecked.contains_key(&view.party.name) {
                view.now.iter().try_for_each(|now| memory.set_checkpoint(&view.party.stem, now))?;
            }
        }
        round.check_alarms(parties, policy, memory, known_alarms).await?;
        Ok(round)
    }

    /// A true alarm is a problem at every look, until it is `known`.
    async fn check_alarms(
        &mut self,
        parties: &[Party<'_>],
        policy: &Policy,
        memory: &Memory,
        known: &[String],
    ) -> Result<()> {
        for (party, listing) in parties.iter().zip(join_all(parties.iter().map(Party::alarms)).await) {
            if let Err(why) = &listing {
                self.unchecked.entry(party.name.clone()).or_insert(format!("its alarms: {why}"));
            }
            for listed in listing.into_iter().flatten().take(alarms::MOST) {
                let ((alarm, file), is_new) = match memory.alarm(&listed)? {
                    Some(kept) => (kept, false),
                    None => match party.complete(listed.clone()).await {
                        Ok(alarm) => (memory.keep_alarm(&listed, &alarm).map(|file| (alarm, file))?, true),
                        Err(why) => {
                            self.unchecked.entry(party.name.clone()).or_insert(format!("an alarm: {why}"));
                            continue;
                        }
                    },
                };
                let (name, id) = (&party.name, &alarm.id);
                let (list, message) = match alarm.verify(policy) {
                    Ok(offence) if !known.contains(id) => {
                        (&mut self.problems, format!("{name} proves that {offence} (alarm {id})"))
                    }
                    _ if !is_new => continue,
                    Ok(offence) => {
                        (&mut self.alarms, format!("{name} proves that {offence}, which is known (alarm {id})"))
                    }
                    Err(why) => (
                        &mut self.alarms,
                        format!("{name} says that it refused the ledger: {:?}, but {why}", alarm.message),
                    ),
                };
                list.push(Problem { kind: "alarm", message, evidence: vec![file] });
            }
        }
        Ok(())
    }

    fn find<'a>(
        &mut self,
        kind: &'static str,
        message: String,
        shown_by: impl IntoIterator<Item = &'a SignedCheckpoint>,
        memory: &Memory,
    ) -> Result<()> {
        let evidence =
            shown_by.into_iter().map(|signed| memory.keep_evidence(&signed.to_string())).collect::<Result<_>>()?;
        self.problems.push(Problem { kind, message, evidence });
        Ok(())
    }

    /// The ledger's checkpoint carries the witnesses' cosignatures too, and each witness answers for its own.
    fn check_date(&mut self, view: &View<'_>, policy: &Policy, memory: &Memory) -> Result<()> {
        let Some(signed) = view.now.as_ref().filter(|_| !view.party.is_ledger()) else { return Ok(()) };
        match policy.at(Timestamp::now().as_second() as u64).refuse_future(signed) {
            Ok(()) => Ok(()),
            Err(why) => self.find("clock", why.to_string(), [signed], memory),
        }
    }

    fn check_rollback(&mut self, view: &View<'_>, largest: Option<&SignedCheckpoint>, memory: &Memory) -> Result<()> {
        // The ledger signed every checkpoint there is, so it may be behind none of them.
        let earlier = if view.party.is_ledger() { largest } else { view.before.as_ref() };
        match (earlier, self.sizes.get(&view.party.name)) {
            (Some(earlier), Some(now)) if *now < earlier.claim().size => {
                let message = format!(
                    "{} signed a checkpoint of size {}, and now has size {now}",
                    view.party.name,
                    earlier.claim().size
                );
                self.disputed.insert(view.party.name.clone());
                self.find("rollback", message, [earlier].into_iter().chain(&view.now), memory)
            }
            _ => Ok(()),
        }
    }

    /// Holds all `sightings`, which are in order of size, against the largest. Those that nobody can tie to it are then
    /// held against the largest of themselves, so that a party that goes silent hides nothing among the others.
    async fn check_history(
        &mut self,
        mut sightings: Vec<(&Party<'_>, &SignedCheckpoint)>,
        parties: &[Party<'_>],
        memory: &Memory,
    ) -> Result<()> {
        while let Some((holder, largest)) = sightings.pop() {
            let roots = join_all(
                sightings.iter().map(|(_, signed)| root_within(largest.claim(), signed.claim().size, parties)),
            )
            .await;
            let (mut untied, mut reported) = (Vec::new(), Vec::new());
            for ((party, signed), root) in sightings.into_iter().zip(roots) {
                let (own, size) = (signed.claim(), largest.claim().size);
                if root.is_none() {
                    self.unchecked
                        .entry(holder.name.clone())
                        .or_insert(format!("nobody proves that its size {size} continues size {}", own.size));
                    untied.push((party, signed));
                } else if root != Some(own.root) {
                    self.disputed.extend([party.name.clone(), holder.name.clone()]);
                    let (here, there) = (&party.name, &holder.name);
                    let message = format!(
                        "the ledger signed two histories: size {} seen at {here}, and size {size} at {there}",
                        own.size
                    );
                    if !reported.contains(&own) {
                        reported.push(own);
                        self.find("split-view", message, [signed, largest], memory)?;
                    }
                }
            }
            sightings = untied;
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
        for Problem { kind, message, evidence } in self.alarms.iter().chain(&self.problems) {
            let files: String = evidence.iter().map(|file| format!(" [{}]", file.display())).collect();
            writeln!(f, "{}: {message}{files}", kind.to_uppercase())?;
        }
        Ok(())
    }
}
