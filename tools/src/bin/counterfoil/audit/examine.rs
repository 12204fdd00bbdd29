//! Verifying and judging what lies in an audit's folder, with no network.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File},
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use counterfoil_proto::ledger::{Finding, Verdict};
use counterfoil_record::signatures::{Attribution, Producers};
use counterfoil_rules::{RULES_VERSION, decide::Draw};
use counterfoil_tlog::{GoalSeen, Policy};
use counterfoil_verify::{Export, Failure, alarm::Alarm};
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    folder::Folder,
    mandates::{Mandates, Sum},
    plan::{FORMAT, Listed, Plan},
    progress,
    retirement::{Retirement, Saved},
};
use crate::output::{count, time};

/// Something wrong.
#[derive(Serialize)]
pub struct Problem {
    /// `hidden`, `shortened`, `unwitnessed`, `no-evidence`, `forged`, `unlisted`, `withheld`, `retired`, `unjudged`, `unsigned`, `finding`, `mandate` or `alarm`.
    pub kind: &'static str,
    pub message: String,
    /// Each by its id, or by its key if the ledger gave none.
    pub goals: Vec<String>,
}

/// A goal whose evidence has verified.
#[derive(Serialize)]
pub struct Checked {
    pub goal: String,
    pub key: String,
    pub events: u64,
    pub whole_as_of: Option<String>,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The rules that cannot be judged.
    pub unknown: Vec<String>,
    /// Why they cannot, as sentences.
    pub doubts: BTreeSet<String>,
    /// How many content fields are withheld.
    pub withheld: usize,
    /// Whether the ledger authenticated the sender of any of its events.
    pub authenticated: bool,
    /// Who signed its events, if anybody did or a producers file was given.
    pub signatures: Option<Attribution>,
    #[serde(skip)]
    draw: Option<(String, String, Draw)>,
}

#[derive(Serialize)]
pub struct Raised {
    pub id: String,
    /// What it proves, or else why it proves nothing.
    pub message: String,
    pub proven: bool,
    pub known: bool,
}

/// `report.json`.
#[derive(Serialize)]
pub struct Report {
    pub format: &'static str,
    pub rules_version: u32,
    pub origin: String,
    pub witness: String,
    /// The keys of the witnesses that the policy trusts.
    pub witness_keys: Vec<String>,
    pub time: Timestamp,
    pub since: Timestamp,
    pub until: Timestamp,
    /// How many goals the witness lists, how many of those began before the period, and how many were to be judged.
    pub listed: usize,
    pub earlier: usize,
    pub chosen: usize,
    pub seed: Option<String>,
    /// Whether the signatures were held against a producers file.
    pub signatures_checked: bool,
    pub problems: Vec<Problem>,
    /// In how many goals each rule is broken.
    pub rules: BTreeMap<String, usize>,
    pub mandates: Vec<Sum>,
    pub alarms: Vec<Raised>,
    pub goals: Vec<Checked>,
    /// The goals that the ledger has retired on the record. Nothing is left of them to judge.
    pub retired: Vec<Retirement>,
    /// The ids of the older goals whose evidence shows that they gained only housekeeping. They are not judged again.
    pub housekeeping: Vec<String>,
}

impl Listed {
    fn problem(&self, kind: &'static str, message: String) -> Problem {
        let id = self.at_ledger.as_ref().map(|(id, _)| id).filter(|id| !id.is_empty());
        Problem { kind, message, goals: vec![id.unwrap_or(&self.key).clone()] }
    }

    fn check_retirement(&self, plan: &Plan, folder: &Folder, policy: &Policy) -> Result<Result<Retirement, Problem>> {
        let path = folder.retirement(&self.key);
        let saved = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let verify = || serde_json::from_slice::<Saved>(&saved)?.verify(self, &plan.origin, policy);
        Ok(verify().map_err(|why| self.problem("forged", format!("it is said to be retired, but {why:.300}"))))
    }

    /// How the ledger's list differs from the witness's in this goal.
    fn difference(&self) -> Option<Problem> {
        let seen = count(self.events, "event");
        match &self.at_ledger {
            None => {
                Some(self.problem("hidden", format!("the witness saw {seen} of it, and the ledger does not show it")))
            }
            Some((_, has)) if *has < self.events => {
                Some(self.problem("shortened", format!("the witness saw {seen}, and the ledger has {has}")))
            }
            Some(_) => None,
        }
    }

    /// The evidence at `path`, if it verifies and has all that the witness saw of this goal in the ledger named `origin`.
    pub fn open(&self, path: &Path, origin: &str, policy: &Policy) -> Result<Result<Export, Problem>> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let export = match Export::open(BufReader::new(file), policy) {
            Err(Failure::Refused(why)) => {
                return Ok(Err(self.problem("forged", format!("its evidence does not verify: {why}"))));
            }
            Err(Failure::Unable(why)) => {
                return Ok(Err(self.problem("no-evidence", format!("its evidence cannot be read: {why}"))));
            }
            Ok(export) => export,
        };
        let head = export.verified.last.head;
        if head.goal.to_string() != self.key || export.verified.last.witnessed.checkpoint().origin != origin {
            return Ok(
                Err(self.problem("forged", "its evidence is that of another goal, or of another ledger".into())),
            );
        }
        if head.size < self.events {
            let why = format!("the witness saw {}, and its evidence has {}", count(self.events, "event"), head.size);
            return Ok(Err(self.problem("shortened", why)));
        }
        Ok(Ok(export))
    }

    /// The goal's id, if it gained only housekeeping.
    fn check_housekeeping(&self, plan: &Plan, folder: &Folder, policy: &Policy) -> Result<Result<String, Problem>> {
        Ok(self.open(&folder.housekeeping(&self.key), &plan.origin, policy)?.and_then(|export| {
            let why = "it is filed as having gained only housekeeping, but its evidence shows more";
            let is_shown = self.gained_only_housekeeping(&export);
            is_shown.then_some(export.verified.goal).ok_or_else(|| self.problem("forged", why.into()))
        }))
    }

    fn check(
        &self,
        plan: &Plan,
        folder: &Folder,
        policy: &Policy,
        producers: Option<&Producers>,
    ) -> Result<Result<Checked, Problem>> {
        let path = folder.evidence(&self.key);
        if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
            let said = fs::read_to_string(folder.refusal(&self.key))
                .map(|said| format!("the ledger gave no evidence: {said:.300}"));
            return Ok(Err(self.problem("no-evidence", said.unwrap_or("its evidence is not in the folder".into()))));
        }
        let mut export = match self.open(&path, &plan.origin, policy)? {
            Ok(export) => export,
            Err(problem) => return Ok(Err(problem)),
        };
        let head = export.verified.last.head;
        let Some(judged) = export.judge(plan.time.into()) else {
            return Ok(Err(self.problem("unjudged", "it has records of a later version; use a newer release".into())));
        };
        let (verdict, (findings, unknown)): (_, (Vec<_>, Vec<_>)) = (
            judged.verdict(),
            judged.whole().findings().into_iter().partition(|finding| finding.verdict() == Verdict::Fail),
        );
        drop(judged);
        let (mut unknown, doubts): (Vec<_>, _) = unknown.into_iter().map(|doubt| (doubt.rule, doubt.message)).unzip();
        unknown.dedup();
        let mandate = export.state.mandate().map(|name| (export.state.group().to_owned(), name.to_owned()));
        let signatures = Some(&export.verified.signatures).filter(|it| producers.is_some() || !it.is_empty());
        Ok(Ok(Checked {
            signatures: signatures.map(|it| it.attribute(head.goal, producers)),
            draw: mandate.map(|(group, name)| (group, name, export.draw())),
            key: self.key.clone(),
            events: head.size,
            whole_as_of: export.verified.seen.as_ref().and_then(GoalSeen::whole_as_of).map(time),
            verdict,
            findings,
            unknown,
            doubts,
            withheld: export.verified.withheld,
            authenticated: export.verified.authenticated > 0,
            goal: export.verified.goal,
        }))
    }
}

/// One problem for all these `goals`, if there are any.
fn of_all(kind: &'static str, message: &str, goals: Vec<String>) -> Option<Problem> {
    (!goals.is_empty()).then(|| Problem { kind, message: message.into(), goals })
}

fn alarms(folder: &Folder, policy: &Policy, known: &[String]) -> Result<Vec<Raised>> {
    let check = |path: PathBuf| {
        let alarm = Alarm::read(File::open(&path)?).with_context(|| format!("cannot read {}", path.display()))?;
        let proven = alarm.verify(policy);
        let (known, is_proven) = (known.contains(&alarm.id), proven.is_ok());
        Ok(Raised { id: alarm.id, message: proven.unwrap_or_else(|why| why.to_string()), proven: is_proven, known })
    };
    folder.alarms()?.into_iter().map(check).collect()
}

pub fn examine(
    plan: &Plan,
    folder: &Folder,
    policy: &Policy,
    producers: Option<&Producers>,
    known_alarms: &[String],
) -> Result<Report> {
    let alarms = alarms(folder, policy, known_alarms)?;
    let raised = alarms.iter().filter(|alarm| alarm.proven && !alarm.known);
    let mut problems = Vec::from_iter(raised.map(|it| Problem {
        kind: "alarm",
        message: format!("{} ({})", it.message, it.id),
        goals: Vec::new(),
    }));
    problems.extend(plan.goals.iter().filter_map(Listed::difference));
    problems.extend(plan.unwitnessed.iter().map(|it| Problem {
        kind: "unwitnessed",
        message: "the ledger has it, and the witness has never seen it".into(),
        goals: vec![it.goal.clone()],
    }));

    let chosen = plan.chosen(folder);
    let keys = HashSet::<&str>::from_iter(chosen.iter().map(|goal| goal.key.as_str()));
    let unlisted = Vec::from_iter(folder.saved_keys()?.into_iter().filter(|key| !keys.contains(key.as_str())));
    problems.extend(of_all("unlisted", "the folder has evidence that its plan leaves out", unlisted));
    let bar = progress("Checking", chosen.len());
    let is_retired = |goal: &&Listed| folder.retirement(&goal.key).exists() && !folder.evidence(&goal.key).exists();
    let (gone, shown): (Vec<_>, Vec<_>) =
        chosen.iter().copied().filter(|it| it.is_whole_at_ledger()).partition(is_retired);
    let (mut retired, check) = (Vec::new(), |goal: &&Listed| goal.check_retirement(plan, folder, policy));
    for result in gone.par_iter().map(check).collect::<Result<Vec<_>>>()? {
        result.map_or_else(|problem| problems.push(problem), |goal| retired.push(goal));
    }
    problems.extend(retired.iter().filter(|goal| goal.early).map(Retirement::too_early));
    let (quiet, shown): (Vec<_>, Vec<_>) = shown.into_iter().partition(|goal| folder.has_only_housekeeping(&goal.key));
    let check = |goal: &&Listed| goal.check_housekeeping(plan, folder, policy).inspect(|_| bar.inc(1));
    let mut housekeeping = Vec::new();
    for result in quiet.par_iter().map(check).collect::<Result<Vec<_>>>()? {
        result.map_or_else(|problem| problems.push(problem), |goal| housekeeping.push(goal));
    }
    let results: Vec<_> = shown
        .par_iter()
        .map(|goal| goal.check(plan, folder, policy, producers).inspect(|_| bar.inc(1)))
        .collect::<Result<_>>()?;
    let mut goals = Vec::new();
    results
        .into_iter()
        .for_each(|result| result.map_or_else(|problem| problems.push(problem), |goal| goals.push(goal)));

    let withholding = goals.iter().filter(|goal| goal.withheld > 0 && !plan.wish.withhold_content);
    let why =
        "the ledger withheld content, which could hide a breach. If your role reads none, give --withhold-content";
    problems.extend(of_all("withheld", why, withholding.map(|goal| goal.goal.clone()).collect()));

    for goal in goals.iter().filter(|_| producers.is_some()) {
        problems.extend(goal.signatures.iter().flat_map(|found| &found.problems).map(|problem| Problem {
            kind: "unsigned",
            message: problem.message.clone(),
            goals: vec![goal.goal.clone()],
        }));
    }

    let (mut mandates, mut rules) = (Mandates::default(), BTreeMap::<String, usize>::new());
    for goal in &mut goals {
        goal.draw
            .take()
            .into_iter()
            .for_each(|(group, name, draw)| mandates.add(group, name, goal.goal.clone(), &draw));
        let broken = BTreeSet::from_iter(goal.findings.iter().map(|finding| finding.rule.as_str()));
        broken.iter().for_each(|rule| *rules.entry(rule.to_string()).or_default() += 1);
        let message = format!("it breaks {}", Vec::from_iter(broken).join(", "));
        problems.extend((!goal.findings.is_empty()).then(|| Problem {
            kind: "finding",
            message,
            goals: vec![goal.goal.clone()],
        }));
    }
    let mandates = mandates.sums();
    problems.extend(mandates.iter().filter(|sum| !sum.exceeded.is_empty()).map(|sum| Problem {
        kind: "mandate",
        message: format!("the mandate {} {}", sum.mandate, sum.exceeded.join("; it ")),
        goals: sum.goals.clone(),
    }));
    let Plan { origin, witness, time, since, until, seed, .. } = plan;
    Ok(Report {
        format: FORMAT,
        rules_version: RULES_VERSION,
        origin: origin.clone(),
        witness: witness.clone(),
        witness_keys: policy.witnesses().iter().map(|witness| witness.key.to_string()).collect(),
        time: *time,
        since: *since,
        until: *until,
        listed: plan.goals.len(),
        earlier: plan.goals.iter().filter(|goal| goal.began_earlier()).count(),
        chosen: chosen.len() - housekeeping.len(),
        seed: seed.clone(),
        signatures_checked: producers.is_some(),
        problems,
        rules,
        mandates,
        alarms,
        goals,
        retired,
        housekeeping,
    })
}
