//! An audit's result for people: in the terminal, and as a page.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use askama::Template;
use counterfoil_proto::{
    Timestamp,
    ledger::{Finding, Verdict},
};
use counterfoil_record::{signatures::person_of, text::word};
use counterfoil_tlog::GoalKey;
use counterfoil_views::meaning;

use super::{
    examine::{Checked, Problem, Report},
    mandates::Sum,
};
use crate::output::{count, money, plain};

/// The terminal gets so many problems of one kind, and so many of one problem's goals. The page gets a hundred times as many.
const LISTED: usize = 20;
const ON_THE_PAGE: usize = 100 * LISTED;

impl Report {
    fn headline(&self) -> String {
        let retired = match self.retired.len() {
            0 => String::new(),
            1 => ", and 1 is retired and cannot be judged".into(),
            goals => format!(", and {goals} are retired and cannot be judged"),
        };
        let breaches = self.problems.iter().filter(|it| matches!(it.kind, "finding" | "mandate")).count();
        let result = match (self.problems.len(), self.listed) {
            (0, 0) => "Nothing was checked, since the witness saw no goal begin or grow in this period".into(),
            (0, _) => format!("Nothing wrong was found in {}{retired}", count(self.goals.len(), "goal")),
            (all, _) => format!(
                "WRONG: {}, {breaches} with a rule or a budget and {} with the evidence",
                count(all, "problem"),
                all - breaches
            ),
        };
        match self.undecided() {
            0 => result,
            goals => format!("{result}. {} could not be fully judged", count(goals, "goal")),
        }
    }

    /// How many verdicts are unknown. Those of the ledger's own goals always are, since nobody opens or closes them.
    fn undecided(&self) -> usize {
        self.with_verdict(Verdict::Unknown).filter(|goal| !goal.goal.starts_with(GoalKey::PREFIX)).count()
    }

    fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &Checked> {
        self.goals.iter().filter(move |goal| goal.verdict == verdict)
    }

    /// Those that fail come first, and those that pass last.
    fn goals_by_verdict(&self) -> impl Iterator<Item = &Checked> {
        [Verdict::Fail, Verdict::Unknown, Verdict::Pass].into_iter().flat_map(|verdict| self.with_verdict(verdict))
    }

    fn findings(&self) -> impl Iterator<Item = (&str, &Finding)> {
        self.goals.iter().flat_map(|goal| goal.findings.iter().map(|finding| (goal.goal.as_str(), finding)))
    }

    fn count(&self, is_counted: impl Fn(&Checked) -> bool) -> usize {
        self.goals.iter().filter(|goal| is_counted(goal)).count()
    }

    /// For each key that has signed: its text, in how many goals, and for how many events.
    fn signers(&self) -> Vec<(&str, usize, usize)> {
        let mut by_key = BTreeMap::<&str, (usize, usize)>::new();
        for signer in self.goals.iter().flat_map(|goal| &goal.signatures).flat_map(|found| &found.signers) {
            let (goals, events) = by_key.entry(&signer.key).or_default();
            (*goals, *events) = (*goals + 1, *events + signer.events.len());
        }
        by_key.into_iter().map(|(key, (goals, events))| (key, goals, events)).collect()
    }

    fn signed(&self) -> Option<String> {
        let signers = Some(self.signers()).filter(|signers| self.signatures_checked || !signers.is_empty())?;
        let whole = self.count(|goal| goal.signatures.as_ref().is_some_and(|found| found.problems.is_empty()));
        let each = signers
            .iter()
            .take(LISTED)
            .map(|(key, _, events)| format!("; {} for {}", person_of(key), count(*events, "event")));
        let keys = if self.signatures_checked { "" } else { ". No producers file was given, so any key counts" };
        Some(format!("{whole} of {} in full{}{keys}", count(self.goals.len(), "goal"), String::from_iter(each)))
    }

    fn older(&self) -> Option<String> {
        let unjudged = match self.housekeeping.len() {
            0 => String::new(),
            goals => format!("; not judged again: {goals} whose evidence shows only the ledger's housekeeping in it"),
        };
        (self.earlier > 0).then(|| format!("{} of them began before the period{unjudged}", self.earlier))
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let differences =
            self.problems.iter().filter(|it| matches!(it.kind, "hidden" | "shortened" | "unwitnessed")).count();
        let agreement = if differences == 0 {
            "the ledger has the same".into()
        } else {
            format!("the ledger differs in {differences}")
        };
        let rest = if self.retired.is_empty() { "," } else { ": all that are retired, and the rest" };
        let sample = self.seed.as_ref().map(|seed| format!("{} of them{rest} drawn by the seed {seed}", self.chosen));
        let [pass, unknown, fail] =
            [Verdict::Pass, Verdict::Unknown, Verdict::Fail].map(|it| self.with_verdict(it).count());
        let over = self.mandates.iter().filter(|sum| !sum.exceeded.is_empty()).count();
        let proven = self.alarms.iter().filter(|alarm| alarm.proven).count();
        let (withholding, anonymous) = (self.count(|goal| goal.withheld > 0), self.count(|goal| !goal.authenticated));
        let events = self.goals.iter().map(|goal| goal.events).sum::<u64>();
        let rows = [
            ("Ledger", Some(self.origin.clone())),
            ("Period", Some(format!("goals that began or grew from {:.0} until {:.0}", self.since, self.until))),
            ("Goals", Some(format!("{} by the list of the witness at {}; {agreement}", self.listed, self.witness))),
            ("Earlier", self.older()),
            ("Sample", sample),
            (
                "Evidence",
                Some(format!("{} of {} verified, with {}", self.goals.len(), self.chosen, count(events, "event"))),
            ),
            (
                "Retired",
                (!self.retired.is_empty()).then(|| {
                    format!("{}, each with a witnessed event that says so", count(self.retired.len(), "goal"))
                }),
            ),
            ("Verdicts", Some(format!("{pass} pass, {unknown} unknown, {fail} fail"))),
            ("Mandates", Some(format!("{} summed over those goals, {over} past a budget", self.mandates.len()))),
            ("Alarms", Some(format!("{} raised, {proven} true", self.alarms.len()))),
            (
                "Content",
                (withholding > 0).then(|| {
                    format!("withheld in {}, where rules that need it are unknown", count(withholding, "goal"))
                }),
            ),
            ("Signed", self.signed()),
            (
                "Senders",
                (anonymous > 0).then(|| format!("the ledger authenticated nobody in {}", count(anonymous, "goal"))),
            ),
        ];
        rows.into_iter().filter_map(|(label, text)| Some((label, plain(&text?)))).collect()
    }
}

impl Problem {
    fn names(&self, most: usize) -> String {
        let more = self.goals.len().checked_sub(most).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        plain(&format!("{}{}", self.goals[..self.goals.len().min(most)].join(", "), more.unwrap_or_default()))
    }
}

/// The event that a finding names first, with the time that it states.
fn first_event(finding: &Finding) -> String {
    let Some(event) = finding.events.first() else { return String::new() };
    format!(
        "#{}{}",
        event.index,
        event.time.map(|time| format!(" at {}", Timestamp { nanos: 0, ..time })).unwrap_or_default()
    )
}

impl Sum {
    fn budgets(&self) -> String {
        let budget = self.budget.clone().unwrap_or_default();
        let limits = budget
            .money
            .map(|total| format!("{total} in all"))
            .into_iter()
            .chain(budget.per_day.map(|it| format!("{it} a day")));
        Some(Vec::from_iter(limits).join(", ")).filter(|words| !words.is_empty()).unwrap_or("None is stated".into())
    }
}

pub fn print(out: &mut impl Write, report: &Report, saved_in: Option<&Path>) -> io::Result<()> {
    writeln!(out, "{}.", report.headline())?;
    report.rows().iter().try_for_each(|(label, text)| writeln!(out, "  {label:9} {text}"))?;
    let mut problems = Vec::from_iter(&report.problems);
    problems.sort_by_key(|problem| (problem.kind == "finding", problem.kind));
    for kind in problems.chunk_by(|a, b| a.kind == b.kind) {
        writeln!(out)?;
        for problem in kind.iter().take(LISTED) {
            let colon = if problem.goals.is_empty() { "" } else { ": " };
            writeln!(
                out,
                "{:11} {}{colon}{}",
                problem.kind.to_uppercase(),
                problem.names(LISTED),
                plain(&problem.message)
            )?;
        }
        if kind.len() > LISTED {
            writeln!(out, "{:11} and {} more, which --json lists", "", kind.len() - LISTED)?;
        }
    }
    saved_in.iter().try_for_each(|folder| {
        writeln!(out, "\nThe evidence, report.html and report.json are in {}.", folder.display())
    })
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
}

pub fn page(report: &Report) -> askama::Result<String> {
    Page { report }.render()
}
