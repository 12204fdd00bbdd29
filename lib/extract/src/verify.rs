//! Holding an extract against a policy, offline.

use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_proto::{
    Timestamp,
    event::{Issued, event::Kind},
};
use counterfoil_record::{
    evidence::{self, VerifiedGoal},
    read_record, rebuild_root,
};
use counterfoil_rules::RULES_VERSION;
use counterfoil_tlog::{EventProof, GoalKey, Hash, Policy, ProvenEvent};
use serde::Deserialize;

use crate::{
    Difference, Failure, Files, GoalVerdict, Heading, SealedGoal,
    compare::compare,
    draw::draw,
    package::*,
    parcel::{self, Parcel},
    report::Compiler,
    verdict::Claims,
};

/// Making an extract takes minutes at most, and a witness cosigns nothing while its clock is far from the ledger's. So an extract's
/// own time lies within so many seconds of when its issuing was witnessed.
const ISSUING_SECONDS: u64 = 30 * 60;

/// What an extract has been found to prove. Only [`verify`] makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifiedExtract {
    /// What its issuing events say. If it is provisional, only the ledger's signatures were required.
    pub issued: Issued,
    /// For each goal: its evidence, its issuing event, and how many events came between the two.
    pub goals: Vec<(VerifiedGoal, ProvenEvent, u64)>,
    /// How many files it has.
    pub files: usize,
    /// The files that came with it, and are no part of it.
    pub others: Vec<String>,
    /// Its report as it was worked out from the evidence, as a page of HTML.
    pub report: String,
    /// The same as PDF.
    pub pdf: Vec<u8>,
    /// The version of the rules by which it was made.
    pub rules_version: u32,
    /// For each goal, what today's rules give.
    pub verdicts: Vec<GoalVerdict>,
    /// Where today's rules give something else than the older ones by which it was made.
    pub differences: Vec<Difference>,
    /// Whether its PDF and its HTML files were drawn again and found the same. That takes the same rules and layout.
    pub is_redrawn: bool,
}

/// The parts of `report.json` that do not follow from the evidence, and what it claims of each goal.
#[derive(Deserialize)]
struct Given {
    #[serde(flatten)]
    heading: Heading,
    goals: Vec<Claims>,
}

#[derive(Deserialize)]
struct Labelled {
    format: String,
}

struct Unsealed {
    issued: Issued,
    proven: ProvenEvent,
    leaves: Vec<Hash>,
}

/// The name of the ledger from which the extract among `files` claims to come.
pub fn claimed_origin(files: &dyn Files) -> Option<String> {
    let origin = |parcel: &Parcel<'_>| {
        let seal = serde_json::from_slice::<Seal>(&parcel.read(SEAL, SEAL_BYTES)?).map_err(|why| why.to_string())?;
        let proof: EventProof = seal.goals.first().ok_or("it has no goal")?.proof.parse()?;
        Ok(proof.checkpoint.claim().origin.clone())
    };
    parcel::find(files, &origin).ok()
}

/// Verifies the extract among `files`, trusting nothing but `policy`, or says what is wrong with it.
///
/// A [provisional](Issued::provisional) one passes with no witness, so the caller must look at that.
pub fn verify(files: &dyn Files, policy: &Policy) -> Result<VerifiedExtract, Failure> {
    parcel::find(files, &|parcel| check(parcel, policy))
}

fn check(parcel: &Parcel<'_>, policy: &Policy) -> Result<VerifiedExtract, Failure> {
    let (manifest, seals) = open(parcel, policy)?;
    let read = |name: &str| {
        let listed = manifest.files.get(name).ok_or_else(|| format!("the manifest does not list {name}"))?;
        let file = parcel.read(name, listed.bytes)?;
        (Listed::of(&file) == *listed).then_some(file).ok_or_else(|| Failure::from(format!("{name} was changed")))
    };
    // A file that the ledger has listed, and that nothing here works out, would rest on its word.
    let is_current = manifest.rules_version == RULES_VERSION;
    let fixed = [MANIFEST, SEAL, REPORT_JSON, REPORT_HTML, REPORT_PDF, HOW_TO_CHECK]
        .into_iter()
        .chain(is_current.then_some(WITNESSED));
    let own: Vec<String> = fixed.map(str::to_owned).chain((0..seals.len()).map(evidence_name)).collect();
    if let Some(name) = manifest.files.keys().find(|name| !own.contains(name)) {
        return Err(format!("the manifest lists {name:.256}, which no extract has").into());
    }
    let others = parcel.others(own.iter().map(String::as_str))?;
    // The others are read below. They can be large.
    [REPORT_HTML, REPORT_PDF, HOW_TO_CHECK].into_iter().try_for_each(|name| read(name).map(drop))?;
    let witnessed = match is_current {
        true => {
            serde_json::from_slice(&read(WITNESSED)?).map_err(|why| format!("{WITNESSED} cannot be read: {why}"))?
        }
        false => Witnessed::default(),
    };

    let (issued, json) = (seals.first().ok_or("it has no goal")?.issued.clone(), read(REPORT_JSON)?);
    let unreadable = |why: serde_json::Error| format!("{REPORT_JSON} cannot be read: {why}");
    let Given { heading, goals: given } = serde_json::from_slice(&json).map_err(unreadable)?;
    let said = (&heading.incident, heading.number, heading.stated.report_type(), heading.provisional);
    if said != (&issued.incident, issued.number, issued.report_type.as_str(), issued.provisional)
        || given.len() != seals.len()
        || seals.iter().any(|seal| seal.issued != issued)
    {
        return Err("the report is not the one that the issuing events describe".into());
    }
    seals.iter().try_for_each(|seal| check_time(&heading, &seal.proven))?;
    let policy = &if issued.provisional { policy.without_quorum() } else { policy.clone() };
    let (mut compiler, mut goals) = (Compiler::new(heading), Vec::new());
    for (at, (Unsealed { proven, leaves, .. }, given)) in seals.into_iter().zip(&given).enumerate() {
        let name = evidence_name(at);
        let opened = evidence::open(&read(&name)?[..], Some(policy)).map_err(|why| format!("{name}: {why}"))?;
        let verified = opened.verified.ok_or("the evidence was not verified")?;
        let all: Vec<Hash> = opened.entries.iter().map(|entry| entry.leaf).chain(leaves).collect();
        let origins = [&verified.last, &proven].map(|event| &event.witnessed.checkpoint().origin);
        if (verified.last.head.goal, all.len() as u64, rebuild_root(&all), origins[0])
            != (proven.head.goal, proven.head.size, proven.head.root, origins[1])
        {
            return Err(format!("the records of {SEAL} do not continue those of {name}").into());
        }
        let proofs = witnessed.goals.get(at).map_or(&[][..], Vec::as_slice);
        let dating = dating(proofs, &verified, &all[..opened.entries.len()], policy)
            .map_err(|why| format!("{WITNESSED}: {why}"))?;
        compiler.add(&opened.anchors, &dating, &opened.entries, given.stated_findings.clone())?;
        let between = proven.index - verified.last.head.size;
        goals.push((verified, proven, between));
    }

    let report = compiler.finish()?;
    let differences = if report.json().map_err(unreadable)? == json {
        Vec::new()
    } else {
        let ours = serde_json::to_value(&report).map_err(unreadable)?;
        compare(&serde_json::from_slice(&json).map_err(unreadable)?, &ours, !is_current)?
    };
    let drawn = draw(&report);
    for (name, file) in drawn.iter().filter(|_| is_current) {
        if read(name)? != *file {
            return Err(format!("{name} differs from what the evidence gives").into());
        }
    }
    let [(_, pdf), (_, html), _] = drawn;
    Ok(VerifiedExtract {
        issued,
        goals,
        files: own.len(),
        others,
        report: String::from_utf8(html).unwrap_or_default(),
        pdf,
        rules_version: manifest.rules_version,
        verdicts: report.goals.into_iter().zip(&given).map(|(facts, claims)| GoalVerdict::new(facts, claims)).collect(),
        differences,
        is_redrawn: is_current,
    })
}

/// An early time would make a report look punctual, and findings are as of that time too.
fn check_time(heading: &Heading, issuing: &ProvenEvent) -> Result<(), String> {
    let Some(witnessed) = issuing.witnessed.time() else { return Ok(()) };
    let witnessed = Timestamp { seconds: witnessed.min(Timestamp::MAX_SECONDS as u64) as i64, nanos: 0 };
    if witnessed.seconds.abs_diff(heading.time.seconds) > ISSUING_SECONDS {
        let claimed = Timestamp { nanos: 0, ..heading.time };
        return Err(format!("it claims to have been issued at {claimed}, and the witnesses saw that at {witnessed}"));
    }
    Ok(())
}

/// The `proofs` that date the events of `goal`, which has these `leaves`.
fn dating(
    proofs: &[String],
    goal: &VerifiedGoal,
    leaves: &[Hash],
    policy: &Policy,
) -> Result<Vec<EventProof>, Failure> {
    if proofs.len() > DATING_PROOFS {
        return Err(format!("it is past the limit of {DATING_PROOFS} proofs for a goal").into());
    }
    let check = |text: &String| {
        let proof: EventProof = text.parse()?;
        let ProvenEvent { head, witnessed, .. } = proof.verify(policy)?;
        let covered = usize::try_from(head.size).ok().and_then(|size| leaves.get(..size));
        let is_of_goal = (head.goal, &witnessed.checkpoint().origin)
            == (goal.last.head.goal, &goal.last.witnessed.checkpoint().origin);
        match covered.filter(|covered| is_of_goal && rebuild_root(covered) == head.root) {
            Some(_) => Ok(proof),
            None => Err("a proof is of other events than those in the evidence".into()),
        }
    };
    proofs.iter().map(check).collect()
}

/// The manifest, once a proven event of each goal has been found to commit to it. Nothing large is unpacked before that.
fn open(parcel: &Parcel<'_>, policy: &Policy) -> Result<(Manifest, Vec<Unsealed>), Failure> {
    let (listing, changed) = (parcel.read(MANIFEST, MANIFEST_BYTES)?, |why| format!("{MANIFEST} was changed: {why}"));
    // A later format may have another shape, so nothing else is read before this.
    let Labelled { format } = serde_json::from_slice(&listing).map_err(changed)?;
    if format != FORMAT {
        return Err(format!("it has the format {format:.64}, and this release reads {FORMAT}; use a newer one").into());
    }
    let (manifest, sealing) = (serde_json::from_slice(&listing).map_err(changed)?, parcel.read(SEAL, SEAL_BYTES)?);
    let Manifest { rules_version: rules, layout_version: layout, .. } = &manifest;
    // To claim versions that no release has had must not be a way around the comparison.
    if ![(1, 1), (RULES_VERSION, LAYOUT_VERSION)].contains(&(*rules, *layout)) {
        return Err(format!(
            "this release cannot check {format:.64} with rules {rules} and layout {layout}; use the latest"
        )
        .into());
    }
    let seal: Seal = serde_json::from_slice(&sealing).map_err(|why| format!("{SEAL} was changed: {why}"))?;
    if seal.encode().ok() != Some(sealing) || seal.goals.len() != manifest.goals.len() {
        return Err(format!("{SEAL} was changed: it is not as the ledger writes it for this manifest").into());
    }
    let unsealed = seal.goals.iter().map(|goal| unseal(goal, policy).map_err(|why| format!("{SEAL}: {why}")));
    let unsealed = unsealed.collect::<Result<Vec<_>, _>>()?;
    let is_issued = |(seal, goal): (&Unsealed, &String)| {
        seal.issued.fingerprint == Hash::of(&[&listing]).0.as_slice() && seal.proven.head.goal == GoalKey::of(goal)
    };
    if !unsealed.iter().zip(&manifest.goals).all(is_issued) {
        return Err(format!("{MANIFEST} was changed: it is not the one that the ledger issued").into());
    }
    if manifest.files.values().map(|file| file.bytes).fold(0, u64::saturating_add) > FILE_BYTES {
        return Err(format!("it is past the limit of {FILE_BYTES} bytes unpacked").into());
    }
    Ok((manifest, unsealed))
}

fn unseal(sealed: &SealedGoal, policy: &Policy) -> Result<Unsealed, Box<dyn std::error::Error>> {
    let proof: EventProof = sealed.proof.parse()?;
    let records = sealed.records.iter().map(|record| BASE64_STANDARD.decode(record)).collect::<Result<Vec<_>, _>>()?;
    let from_end = proof.head.size.checked_sub(proof.index).and_then(|after| usize::try_from(after).ok());
    let record = from_end.and_then(|after| records.get(records.len().checked_sub(after)?));
    let record =
        record.filter(|record| Hash::leaf(record) == proof.leaf).ok_or("its proof is of none of its records")?;
    let Some(Kind::Issued(issued)) = read_record(record)?.event.and_then(|event| event.kind) else {
        return Err("the event that it proves issues no extract".into());
    };
    let proven = if issued.provisional { proof.verify(&policy.without_quorum()) } else { proof.verify(policy) }?;
    Ok(Unsealed { issued: *issued, proven, leaves: records.iter().map(|record| Hash::leaf(record)).collect() })
}
