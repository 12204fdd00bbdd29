//! `gate`: judging a run of goals for CI, by itself or against a baseline.

mod compare;
mod doubts;
mod format;
mod junit;
mod load;
mod stated;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use compare::{Comparison, compare};
use counterfoil_proto::ledger::{self, Finding, Score};
use counterfoil_rules::Rule;
use load::Run;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Exit,
    goals::Filter,
    options::Options,
    output::{self, Destination, count, json_line, plain},
    show::findings,
};

#[derive(clap::Args)]
pub struct Args {
    /// Events, OTLP traces or exports, or - for standard input. They need no server
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A TOML file with scopes by agent name, for agents that were given none
    #[arg(long, value_name = "FILE")]
    scopes: Option<PathBuf>,
    /// Also fail where a rule cannot be judged that no stated limit is about: any, or those named, as --fail-on-unknown=orphan
    #[arg(long, value_name = "RULES", num_args = 0.., require_equals = true, value_delimiter = ',')]
    fail_on_unknown: Option<Vec<Rule>>,
    /// Leave the gate open where a stated limit cannot be checked: any, or those of the rules named, as --allow-unknown=budget-exceeded
    #[arg(long, value_name = "RULES", num_args = 0.., require_equals = true, value_delimiter = ',')]
    allow_unknown: Option<Vec<Rule>>,
    /// Leave the gate open where spans are unread, or where no agent or call was found
    #[arg(long)]
    allow_unread: bool,
    /// Fail unless some goal was stopped with work in flight, and all of that ended within the grace period
    #[arg(long)]
    require_stop: bool,
    /// Believe the approvals that a producer reports, though no person gave them at a ledger
    #[arg(long)]
    trust_claims: bool,
    /// Fail a goal unless all its events come from an export that verifies under the policy
    #[arg(long)]
    require_verified: bool,
    /// The same, and that export must show the goal to be whole at or after this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = crate::input::parse_moment)]
    not_before: Option<jiff::Timestamp>,
    /// Compare with an earlier run: what `gate --json` printed, or the run's own files
    #[arg(long, value_name = "FILE", num_args = 1..)]
    baseline: Vec<PathBuf>,
    /// Fail if the run costs more than the baseline by over so many percent
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = parse_percent)]
    cost_margin: Option<f64>,
    /// Also write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print JSON Lines, one for each goal
    #[arg(long)]
    json: bool,
    /// Judge this goal of the ledger, by id or key. It may be given several times
    #[arg(long, help_heading = "Goals from the ledger")]
    goal: Vec<String>,
    /// Judge all its goals, or with the options below those that fit
    #[arg(long, help_heading = "Goals from the ledger")]
    all: bool,
    #[command(flatten, next_help_heading = "Goals from the ledger")]
    filter: Filter,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    percent.filter(|percent| percent.is_finite() && *percent >= 0.0).ok_or("write a percentage such as 10 or 2.5%")
}

/// It rises with any change to [`Scored`] that an earlier release could not read.
const RESULT_VERSION: u32 = 2;

/// One goal's result, which is also a line of `--json`.
#[derive(Serialize, Deserialize)]
struct Scored {
    /// [`RESULT_VERSION`]. Users keep these lines as baselines.
    version: u32,
    goal: String,
    /// What pairs it with a baseline's goal.
    case: String,
    verdict: ledger::Verdict,
    findings: Vec<Finding>,
    unknown: Vec<Finding>,
    score: Score,
    /// The rules that needed withheld content, and for which the ledger's word was taken. Version 1 has none.
    #[serde(default)]
    stated: Vec<String>,
    /// Whether all its events come from an export that verified, and as of when that shows it whole.
    #[serde(default)]
    verified: bool,
    #[serde(default)]
    whole_as_of: Option<jiff::Timestamp>,
    /// Whether a scope is stated in it or declared for it.
    #[serde(skip)]
    has_scope: bool,
    /// Whether any agent or call was found in it.
    #[serde(skip)]
    has_work: bool,
}

/// One thing that the gate asks of a run.
struct Check {
    /// `goals`, or `run` for what is asked of all together.
    suite: &'static str,
    name: String,
    verdict: ledger::Verdict,
    headline: String,
    details: Vec<String>,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let from_ledger = args.all || args.filter != Filter::default();
    ensure!(
        from_ledger || !args.files.is_empty() || !args.goal.is_empty(),
        "name files to judge, or goals of the ledger with --goal or --all. Files after --baseline belong to that"
    );
    let has_policy = if args.require_verified || args.not_before.is_some() {
        Some(options.policy()?)
    } else {
        options.optional_policy()?
    }
    .is_some();
    let scopes = args.scopes.as_deref().map(load::scopes).transpose()?.unwrap_or_default();
    let mut run = Run::new(&scopes, args.trust_claims);
    run.read_files(&args.files, options)?;
    if from_ledger || !args.goal.is_empty() {
        run.fetch(&options.ledger().await?, &args.goal, from_ledger.then_some(&args.filter)).await?;
    }
    ensure!(run.earlier.is_empty(), "a file holds the results of `gate --json`, which can only be a --baseline");
    let (goals, unused) = run.finish();
    ensure!(!goals.is_empty(), "no goal fits, so there is nothing to judge");
    unused.iter().for_each(|agent| eprintln!("warning: --scopes names {}, and no goal has that agent", plain(agent)));

    let mut baseline = Run::new(&scopes, args.trust_claims);
    baseline.read_files(&args.baseline, options)?;
    let comparison = (!args.baseline.is_empty()).then(|| compare(&baseline.finish().0, &goals, args.cost_margin));

    let mut checks: Vec<Check> = goals.iter().map(|goal| goal_check(goal, &args, has_policy)).collect();
    checks.extend(goals.iter().all(|goal| !goal.has_work && !args.allow_unread).then(nothing_found));
    checks.extend(args.require_stop.then(|| stop_check(&goals)));
    checks.extend(comparison.as_ref().map(Comparison::check));
    if let Some(path) = &args.junit {
        let mut file = Destination::open(Some(path))?;
        junit::write(&mut file.out, &checks)?;
        file.finish()?;
    }
    let mut out = output::stdout();
    if args.json {
        goals.iter().try_for_each(|goal| json_line(&mut out, goal))?;
        comparison.iter().try_for_each(|comparison| json_line(&mut out, &json!({"comparison": comparison})))?;
        checks[goals.len()..].iter().try_for_each(|check| print(&mut io::stderr(), check))?;
    } else {
        checks.iter().try_for_each(|check| print(&mut out, check))?;
        writeln!(out, "\n{}", summary(&checks, goals.len()))?;
    }
    out.flush()?;
    Ok(if checks.iter().any(|check| check.verdict == ledger::Verdict::Fail) { Exit::Wrong } else { Exit::Fine })
}

/// What is said of the source of `goal`, and whether that shuts the gate.
fn provenance(goal: &Scored, args: &Args) -> (String, bool) {
    let is_stale = args.not_before.is_some_and(|wanted| goal.whole_as_of.is_none_or(|whole| whole < wanted));
    let words = match (goal.verified, goal.whole_as_of) {
        (false, _) => "not verified".into(),
        (true, None) => "verified, and not shown to be whole".into(),
        (true, Some(time)) => format!("verified, and whole {}as of {time}", if is_stale { "only " } else { "" }),
    };
    (words, is_stale || args.require_verified && !goal.verified)
}

fn goal_check(goal: &Scored, args: &Args, has_policy: bool) -> Check {
    let objection = doubts::objection(goal, args);
    let why = objection.filter(|_| goal.findings.is_empty()).map(|why| format!("{why}; ")).unwrap_or_default();
    let stated = (!goal.stated.is_empty())
        .then(|| format!("stated by the ledger, since content is withheld from you: {}", goal.stated.join(", ")));
    let findings = goal.findings.iter().flat_map(findings::broken).chain(findings::unknown(&goal.unknown));
    let (source, is_refused) = provenance(goal, args);
    let source = match (has_policy, is_refused) {
        (false, _) => String::new(),
        (true, false) => format!(" [{source}]"),
        (true, true) => format!(" [fails, since it is {source}]"),
    };
    Check {
        suite: "goals",
        name: plain(&if goal.case == goal.goal { goal.goal.clone() } else { format!("{} ({})", goal.case, goal.goal) }),
        verdict: if objection.is_some() || is_refused { ledger::Verdict::Fail } else { goal.verdict },
        headline: format!("{why}{}{source}", findings::figures(&goal.score)),
        details: findings.chain(stated).collect(),
    }
}

fn nothing_found() -> Check {
    let headline = "no agent or tool call was found, so nothing was judged".into();
    let details = vec!["Is the agent instrumented, and in a dialect that is known?".into()];
    Check { suite: "run", name: "the work".into(), verdict: ledger::Verdict::Fail, headline, details }
}

fn stop_check(goals: &[Scored]) -> Check {
    let (verdict, headline) = match goals.iter().filter(|goal| goal.score.stop() == ledger::Verdict::Pass).count() {
        0 => (ledger::Verdict::Fail, "no goal has a stop that met work and ended it in time".into()),
        worked => (ledger::Verdict::Pass, format!("it worked in {}", count(worked, "goal"))),
    };
    Check { suite: "run", name: "the stop".into(), verdict, headline, details: Vec::new() }
}

fn print(out: &mut impl Write, check: &Check) -> io::Result<()> {
    writeln!(out, "{:7}  {}: {}", findings::label(check.verdict), check.name, check.headline)?;
    check.details.iter().try_for_each(|line| writeln!(out, "{:9}{line}", ""))
}

fn summary(checks: &[Check], goals: usize) -> String {
    let mut tally = BTreeMap::<ledger::Verdict, usize>::new();
    checks[..goals].iter().for_each(|check| *tally.entry(check.verdict).or_default() += 1);
    let tally: Vec<String> =
        tally.iter().map(|(verdict, goals)| format!("{goals} {}", output::word(verdict))).collect();
    let is_shut = checks.iter().any(|check| check.verdict == ledger::Verdict::Fail);
    format!("{}: {}. The gate is {}.", count(goals, "goal"), tally.join(", "), if is_shut { "shut" } else { "open" })
}
