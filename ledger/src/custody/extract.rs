//! Issuing an extract: take the goals as the witnesses know them, write the files, record their manifest, and prove that.

use std::{io, ops::Range};

use bytes::Bytes;
use counterfoil_extract::{
    Chosen, Correction, DATING_PROOFS, Draft, Exhibit, FILE_BYTES, Fate, Heading, SealedGoal, Statement, corrections,
    witnessed_by,
};
use counterfoil_forest::{Error, Forest, Goal};
use counterfoil_proto::{
    Timestamp,
    event::{Entry, Issued, event::Kind},
    ledger::{Disclosure, Hold, IssueExtractRequest, IssueExtractResponse, OpenIncidentRequest},
};
use counterfoil_record::{evidence::Anchors, is_reported};
use counterfoil_tlog::EventProof;
use futures_util::future::try_join_all;
use prost::Message;

use super::{Custody, Named, incident_file};
use crate::{
    Cause, RequestError,
    core::{
        Replica,
        decide::{Transaction, Unanswered},
    },
    query::entries,
    storage::Groups,
};

/// So many names of disclosed fields are counted for the answer.
const NAMES: usize = 1000;

pub(super) fn unmade(error: io::Error) -> RequestError {
    let cause = if error.kind() == io::ErrorKind::FileTooLarge { Cause::TooLarge } else { Cause::Internal };
    cause.with(error.to_string())
}

/// Counts the `chosen` fields of one goal in `answer`.
fn tally(chosen: &Chosen, answer: &mut IssueExtractResponse) {
    for (name, fate) in chosen.fields() {
        match fate {
            Fate::Disclosed if answer.disclosed.len() < NAMES || answer.disclosed.contains_key(name) => {
                *answer.disclosed.entry(name.to_owned()).or_default() += 1
            }
            Fate::Disclosed => (),
            Fate::Binary => answer.withheld_binary += 1,
            Fate::Quotes(_) => answer.withheld_quotes += 1,
        }
    }
}

impl Custody {
    /// All the parts of the answer as one.
    pub(crate) async fn issue_extract(
        &self,
        request: IssueExtractRequest,
    ) -> Result<IssueExtractResponse, RequestError> {
        if request.incident_branch && !request.branches.is_empty() {
            return Err(Cause::Invalid.with("incident_branch: choose either that or other branches"));
        }
        let (disclosure, IssueExtractRequest { goals, incident_file, by, .. }) = (request.choice(), request);
        let (stated, _alone) = (self.statement(&incident_file)?, self.issuing.lock().await);
        let hold =
            self.state_incident(OpenIncidentRequest { goals, incident_file, by: by.clone(), disclosure }).await?;
        let witnesses = self.replica.checkpoints.policy.witnesses().iter().filter(|witness| witness.checks_goals());
        let addresses = Vec::from_iter(witnesses.filter_map(|witness| witness.url.clone()));
        let heading = |hold: &Hold, provisional| Heading {
            incident: hold.id.clone(),
            number: hold.issued.as_ref().map_or(0, |last| last.number) + 1,
            time: self.replica.clock.timestamp(),
            provisional,
            stated: stated.clone(),
            witness_addresses: if stated.has_witness_address() { Vec::new() } else { addresses.clone() },
            correction_reasons: Vec::new(),
        };
        let disclosure = hold.disclosure.clone().unwrap_or_default();
        // The deadline runs whether or not the witnesses answer.
        match self.issue(&hold, heading(&hold, self.replica.checkpoints.needs_nobody()), &disclosure, &by).await {
            Err(why) if why.cause == Cause::Unavailable => {
                // The first attempt may have recorded its number.
                let id = hold.id.clone();
                let hold = self.intake.run(0, move |transaction| transaction.hold(&id)).await?.unwrap_or(hold);
                self.issue(&hold, heading(&hold, true), &disclosure, &by).await
            }
            issued => issued,
        }
    }

    async fn issue(
        &self,
        hold: &Hold,
        mut heading: Heading,
        disclosure: &Disclosure,
        by: &str,
    ) -> Result<IssueExtractResponse, RequestError> {
        self.reader.catch_up_fully().await?;
        let provisional = heading.provisional;
        let anchored = try_join_all(hold.goals.iter().map(|id| self.anchor(id, provisional))).await?;
        let (mut exhibits, mut answer) = (Vec::new(), IssueExtractResponse::default());
        for (goal, anchors) in anchored.clone() {
            let size = anchors.last_proof.head.size;
            let (entries, chosen) =
                self.choose(goal.clone(), size, (&heading.stated, heading.time), disclosure).await?;
            if exhibits.is_empty() {
                heading.correction_reasons = correction_reasons(&hold.id, &entries)?;
            }
            let aware = hold.incident.as_ref().and_then(|incident| incident.aware_time).unwrap_or_default();
            let dating =
                if provisional { Vec::new() } else { self.dating(&goal, &entries, chosen.named(), aware).await? };
            tally(&chosen, &mut answer);
            let exhibit = move || Exhibit::new(&anchors, dating, entries, &chosen).map_err(unmade);
            exhibits.push(self.replica.scheduler.blocking(exhibit).await?);
        }
        let (number, report_type) = (heading.number, heading.stated.report_type().to_owned());
        let draft = self.replica.scheduler.blocking(move || Draft::new(heading, exhibits).map_err(unmade)).await?;

        let fingerprint = Bytes::copy_from_slice(&draft.fingerprint.0);
        let issued =
            Issued { incident: hold.id.clone(), by: by.to_owned(), number, report_type, fingerprint, provisional };
        let goals: Vec<Named> = anchored.iter().map(|(goal, _)| Named::of(goal)).collect();
        let (hold, events) = self.intake.run(0, move |transaction| transaction.issue(&goals, &issued)).await?;
        self.reader.catch_up_fully().await?;
        let seals = anchored
            .into_iter()
            .zip(events)
            .map(|((goal, anchors), event)| self.seal(goal, anchors.last_proof.head.size, event.into(), provisional));
        let seals = try_join_all(seals).await?;
        let data = self.replica.scheduler.blocking(move || draft.seal(seals).map_err(unmade)).await?.into();
        Ok(IssueExtractResponse { hold: Some(hold), data, ..answer })
    }

    async fn anchor(&self, id: &str, provisional: bool) -> Result<(Goal, Anchors), RequestError> {
        let Named { id, key } = Named::new(id);
        let goal = self.reader.find(&key.to_string()).await?;
        if !provisional {
            return self.reader.anchors(&goal).await.map(|anchors| (goal, anchors));
        }
        self.replica
            .with(move |replica, forest| {
                let last_proof = prove_alone(replica, forest, &goal, forest.tree(goal.tree_id).size()? - 1)?;
                let first_proof = prove_alone(replica, forest, &goal, 0)?;
                Ok((goal, Anchors { goal: id, goal_checkpoint: None, first_proof, last_proof }))
            })
            .await
    }

    /// The proofs that date a goal best: of the last event that an agent reported, of those on both sides of the time when the submitter
    /// became `aware`, and of those that are `named`.
    async fn dating(
        &self,
        goal: &Goal,
        entries: &[Entry],
        named: &[u32],
        aware: Timestamp,
    ) -> Result<Vec<EventProof>, RequestError> {
        let is_agents = |entry: &Entry| is_reported(entry.event.as_ref().and_then(|event| event.kind.as_ref()));
        let Some(last) = entries.iter().rposition(is_agents).map(|last| last as u64) else { return Ok(Vec::new()) };
        let mut unsure = 0..last + 1;
        while !unsure.is_empty() {
            let middle = unsure.start.midpoint(unsure.end);
            let proof = self.reader.prove(goal, middle).await?;
            unsure = if witnessed_by(&proof) <= Some(aware) { middle + 1..unsure.end } else { unsure.start..middle };
        }
        let wanted = [last, unsure.start.saturating_sub(1), unsure.start.min(last)]
            .into_iter()
            .chain(named.iter().map(|it| u64::from(*it)));
        let mut proofs = try_join_all(wanted.take(DATING_PROOFS).map(|index| self.reader.prove(goal, index))).await?;
        proofs.sort_by_key(|proof| proof.head.size);
        proofs.dedup_by_key(|proof| proof.head.size);
        Ok(proofs)
    }

    /// The proof of the issuing `event`, with the records that follow the `evidence`.
    async fn seal(&self, goal: Goal, evidence: u64, event: u64, provisional: bool) -> Result<SealedGoal, RequestError> {
        let witnessed = if provisional { None } else { Some(self.reader.prove(&goal, event).await?) };
        self.replica
            .with(move |replica, forest| {
                let proof = witnessed.map_or_else(|| prove_alone(replica, forest, &goal, event), Ok)?;
                let entries = all_entries(replica, forest, &Groups::default(), &goal, evidence..proof.head.size, true)?;
                Ok(SealedGoal::new(entries.iter().map(|entry| &entry.record[..]), &proof))
            })
            .await
    }
}

/// The reason for each correction of the incident `id`, from the `entries` of its first goal.
fn correction_reasons(id: &str, entries: &[Entry]) -> Result<Vec<String>, RequestError> {
    let found = corrections(id, entries.iter().filter_map(|entry| entry.event.as_ref()))
        .map_err(|why| Cause::Internal.with(why))?;
    let reason = |correction: &Correction| {
        let stated = incident_file(&entries[correction.event as usize]).and_then(|file| Statement::parse(file).ok());
        stated.as_ref().and_then(Statement::correction).unwrap_or("(no longer kept)").to_owned()
    };
    Ok(found.iter().map(reason).collect())
}

/// An event's proof under the earliest checkpoint that covers it, with whatever cosignatures that has.
fn prove_alone(replica: &Replica, forest: &Forest, goal: &Goal, index: u64) -> Result<EventProof, Error> {
    let tree_head = forest.tree_head_at_or_after(forest.covered_from(goal, index)?)?;
    let tree_head = tree_head.ok_or_else(|| Error::Damaged("no checkpoint covers a head".into()))?;
    forest.prove_event(goal, index, replica.checkpoints.cosigned(forest, &tree_head)?)
}

pub(super) fn all_entries(
    replica: &Replica,
    forest: &Forest,
    groups: &Groups,
    goal: &Goal,
    events: Range<u64>,
    withhold: bool,
) -> Result<Vec<Entry>, Error> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    while let next = events.start + all.len() as u64
        && next < events.end
    {
        let page =
            entries(replica, forest, groups, goal.tree_id, next..events.end.min(next + 1000), events.end, withhold)?;
        bytes += page.iter().map(|entry| entry.encoded_len() as u64).sum::<u64>();
        if bytes > FILE_BYTES {
            return Err(Error::BadRequest(format!(
                "a goal with its content is past an extract's limit of {FILE_BYTES} bytes"
            )));
        }
        all.extend(page);
    }
    Ok(all)
}

impl Transaction<'_> {
    /// Records `issued` in each of `goals`, and returns the incident and those events' positions.
    fn issue(&mut self, goals: &[Named], issued: &Issued) -> Result<(Hold, Vec<u32>), Unanswered> {
        let lifted = || {
            Unanswered::Refused(Cause::NotAllowedNow.with("the incident was closed while its extract was being made"))
        };
        let mut hold = self.hold(&issued.incident)?.ok_or_else(lifted)?;
        self.open(goals)?;
        let record = |goal| self.record(goal, Kind::Issued(Box::new(issued.clone())), "").map(|event| event.index);
        let events = goals.iter().map(record).collect::<Result<_, _>>()?;
        hold.issued = Some(issued.clone());
        hold.first_issued_time.get_or_insert(self.replica.clock.timestamp());
        self.save_hold(&hold);
        Ok((hold, events))
    }
}
