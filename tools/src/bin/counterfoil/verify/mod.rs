//! `verify`: checking a proof, an export, an extract, an alarm or acknowledgements against the policy, with no network.

mod acks;
mod folder;
mod online;

use std::{
    io::{Cursor, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_record::{CheckedEntry, check_entry, evidence::VerifiedGoal, signatures::Producers};
use counterfoil_tlog::{GoalKey, Hash, Policy, ProvenEvent};
use counterfoil_verify::{
    Extract, FILE_BYTES, Files, Kind, Zip, alarm::Alarm, attribute, promise::BrokenPromise, report as words,
};
use folder::Folder;
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Exit, input,
    options::Options,
    output,
    report::{self, Failure, Report, refused},
};

#[derive(clap::Args)]
pub struct Args {
    /// A proof, an export, an extract or its unpacked folder, a witness's alarm, a file of acknowledgements, or the proof of a broken one. - is standard input
    file: PathBuf,
    /// Require that it is about this goal, given by id or key
    #[arg(long)]
    goal: Option<String>,
    /// Require that a proof is of the event in this file, which `events` or `export` wrote
    #[arg(long, value_name = "FILE")]
    event: Option<PathBuf>,
    /// Require that a proof is of this leaf hash, as an acknowledgement gives it, in base64 or hexadecimal
    #[arg(long, value_name = "HASH", value_parser = parse_hash)]
    leaf: Option<Hash>,
    /// Require that an export or an extract shows its goals to be whole at or after this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = crate::input::parse_moment)]
    not_before: Option<Timestamp>,
    /// Say who signed which events, and require that these keys have signed all but the ledger's own. One public key a line
    #[arg(long, value_name = "FILE")]
    producers: Option<PathBuf>,
    /// Also ask the witnesses whether the goal has grown since, in which case an export fails, or whether they got what was acknowledged
    #[arg(long)]
    online: bool,
    /// Pass an extract that was made without the witnesses, on the ledger's word alone
    #[arg(long)]
    accept_provisional: bool,
    /// Require that this PDF or HTML file, which came by itself, is the extract's report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Save an extract's report as it was worked out from the evidence: as PDF if the name ends in .pdf, and else as HTML
    #[arg(long, value_name = "FILE")]
    save_report: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_hash(text: &str) -> Result<Hash, counterfoil_tlog::Error> {
    if text.len() == 64 { Hash::from_hex(text) } else { text.parse() }
}

pub async fn run(args: &Args, options: &Options) -> Result<Exit> {
    report::print(check(args, &options.policy()?, options).await, args.json)
}

async fn check(args: &Args, policy: &Policy, options: &Options) -> Result<Report> {
    if args.file.is_dir() {
        args.require_fit(Kind::Extract)?;
        return extract(&Folder::open(&args.file)?, args, policy, options).await;
    }
    let (mut file, mut start, unreadable) =
        (input::open(&args.file)?, Vec::new(), || format!("cannot read {}", args.file.display()));
    file.by_ref().take(Kind::START_BYTES as u64).read_to_end(&mut start).with_context(unreadable)?;
    let (kind, file) = (Kind::of(&start)?, Cursor::new(start).chain(file));
    args.require_fit(kind)?;
    let (mut report, proven) = match kind {
        Kind::Alarm => return Ok(Alarm::read(file)?.report(policy)?),
        Kind::BrokenPromise => return Ok(BrokenPromise::read(file)?.report(policy)?),
        Kind::Acknowledgements if args.online => return acks::online(file, &args.file, policy, options).await,
        Kind::Acknowledgements => return acks::offline(file, policy),
        Kind::Extract => {
            let mut zip = Vec::new();
            file.take(FILE_BYTES + 1).read_to_end(&mut zip).with_context(unreadable)?;
            ensure!(zip.len() as u64 <= FILE_BYTES, "the file is past the limit of {FILE_BYTES} bytes");
            return extract(&Zip::open(&zip).map_err(refused)?, args, policy, options).await;
        }
        Kind::Export => export(file, args, policy)?,
        Kind::Proof => proof(file, args, policy)?,
    };
    if args.online {
        online::extend(&mut report, &proven, kind == Kind::Export, policy, options).await?;
    }
    Ok(report)
}

impl Args {
    /// An option that would be passed over in silence must not seem to have been checked.
    fn require_fit(&self, kind: Kind) -> Result<()> {
        let name = match kind {
            Kind::Proof => "a proof",
            Kind::Export => "an export",
            Kind::Extract => "an extract",
            Kind::Alarm => "an alarm",
            Kind::Acknowledgements => "a file of acknowledgements",
            Kind::BrokenPromise => "the proof of a broken promise",
        };
        ensure!(
            kind == Kind::Proof || self.event.is_none() && self.leaf.is_none(),
            "--event and --leaf go with a proof, and this file is {name}"
        );
        ensure!(
            kind == Kind::Extract || self.report.is_none() && self.save_report.is_none(),
            "--report and --save-report go with an extract, and this file is {name}"
        );
        ensure!(
            matches!(kind, Kind::Export | Kind::Extract) || self.producers.is_none(),
            "--producers goes with an export or an extract, and this file is {name}"
        );
        let (asks_of_goal, is_accusation) =
            (self.goal.is_some() || self.not_before.is_some(), matches!(kind, Kind::Alarm | Kind::BrokenPromise));
        ensure!(
            !is_accusation || !asks_of_goal && !self.online,
            "--goal, --not-before and --online do not go with {name}"
        );
        ensure!(kind != Kind::Acknowledgements || !asks_of_goal, "--goal and --not-before do not go with {name}");
        Ok(())
    }

    fn producers(&self) -> Result<Option<Producers>> {
        self.producers.as_deref().map(input::producers).transpose()
    }
}

async fn extract(files: &dyn Files, args: &Args, policy: &Policy, options: &Options) -> Result<Report> {
    let (producers, mut extract) = (args.producers()?, Extract::verify(files, policy, true)?);
    extract.attribute(producers.as_ref());
    if extract.verified.issued.provisional && !args.accept_provisional {
        return Err(
            refused(format!("{}, or take the ledger's word with --accept-provisional", Extract::PROVISIONAL)).into()
        );
    }
    check_goal(args, extract.verified.goals.iter().map(|(goal, ..)| goal.last.head.goal))?;
    for ((goal, sealed, _), report) in extract.verified.goals.iter().zip(&mut extract.goals) {
        check_freshness(args.not_before, goal)?;
        if args.online {
            online::extend(report, sealed, false, policy, options).await?;
        }
    }
    if let Some(path) = &args.report {
        check_report(path, &extract)?;
    }
    if let Some(path) = &args.save_report {
        let mut file = output::Destination::open(Some(path))?;
        let is_pdf = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("pdf"));
        file.out.write_all(if is_pdf { &extract.verified.pdf } else { extract.verified.report.as_bytes() })?;
        file.finish()?;
    }
    Ok(extract.report())
}

fn check_report(path: &Path, Extract { verified, .. }: &Extract) -> Result<()> {
    let (name, drawn, mut given) = (path.display(), [&verified.pdf, verified.report.as_bytes()], Vec::new());
    ensure!(
        verified.is_redrawn,
        "{name} cannot be compared, since the extract was made by older rules; use --save-report"
    );
    let most = drawn[0].len().max(drawn[1].len()) as u64 + 1;
    input::open(path)?.take(most).read_to_end(&mut given).with_context(|| format!("cannot read {name}"))?;
    match drawn.contains(&&given[..]) {
        true => Ok(()),
        false => Err(refused(format!("{name} is not this extract's report")).into()),
    }
}

fn export(file: impl Read, args: &Args, policy: &Policy) -> Result<(Report, ProvenEvent)> {
    let (producers, goal) = (args.producers()?, counterfoil_verify::export(file, policy)?);
    check_goal(args, [goal.last.head.goal])?;
    check_freshness(args.not_before, &goal)?;
    let mut report = words::export(&goal, policy);
    attribute(&mut report, &goal, producers.as_ref());
    Ok((report, goal.last))
}

/// Requires that `goal` is shown to be whole at or after the `wanted` time.
pub fn check_freshness(wanted: Option<Timestamp>, goal: &VerifiedGoal) -> Result<(), Failure> {
    let Some(wanted) = wanted else { return Ok(()) };
    let whole = goal
        .seen
        .as_ref()
        .and_then(|seen| seen.whole_as_of())
        .ok_or_else(|| refused("--not-before needs the goal to be shown whole, and under this policy it is not"))?;
    if i128::from(whole) * 1_000_000_000 < wanted.as_nanosecond() {
        return Err(refused(format!(
            "the goal is shown whole only as of {}, which is before {wanted}",
            output::time(whole)
        )));
    }
    Ok(())
}

fn proof(file: impl Read, args: &Args, policy: &Policy) -> Result<(Report, ProvenEvent)> {
    ensure!(
        args.not_before.is_none(),
        "--not-before goes with an export; one event's proof does not show that a goal is whole"
    );
    let proven = counterfoil_verify::proof(file, policy)?;
    check_goal(args, [proven.head.goal])?;
    if args.leaf.is_some_and(|leaf| leaf != proven.leaf) {
        return Err(refused(format!("the proof is of another event, whose leaf hash is {}", proven.leaf)).into());
    }
    let event = args.event.as_deref().map(|path| held_event(path, &proven)).transpose()?;
    Ok((words::proof(&proven, event.as_ref(), args.leaf.is_some(), policy), proven))
}

fn check_goal(args: &Args, keys: impl IntoIterator<Item = GoalKey>) -> Result<(), Failure> {
    match (&args.goal, &Vec::from_iter(keys)[..]) {
        (Some(name), keys @ [key, ..]) if GoalKey::candidates(name).all(|other| !keys.contains(&other)) => {
            Err(refused(format!("it is about another goal, whose key is {key}")))
        }
        _ => Ok(()),
    }
}

/// Just enough of a JSON value to tell an entry from an export.
#[derive(Deserialize)]
struct Held<'a> {
    record: Option<IgnoredAny>,
    #[serde(borrow)]
    events: Option<Vec<&'a RawValue>>,
}

/// The entry in `path` that `proven` is about. The file may hold entries, or be an export.
fn held_event(path: &Path, proven: &ProvenEvent) -> Result<CheckedEntry> {
    let name = path.display();
    for json in serde_json::Deserializer::from_reader(input::text(input::open(path)?)).into_iter::<Box<RawValue>>() {
        let json = json.with_context(|| format!("cannot read {name}"))?;
        let entries = match serde_json::from_str(json.get()) {
            Ok(Held { events: Some(events), .. }) => events,
            Ok(Held { record: Some(_), .. }) => vec![&*json],
            _ => bail!("{name} has no record to hash; give what `counterfoil events` prints, or use --leaf"),
        };
        for entry in entries {
            let entry = check_entry(entry.get()).map_err(|why| refused(format!("an event in {name}: {why}")))?;
            if (entry.leaf, entry.index.into(), GoalKey::of(entry.goal()))
                == (proven.leaf, proven.index, proven.head.goal)
            {
                return Ok(entry);
            }
        }
    }
    Err(refused(format!("the proof is of event {} of its goal, with a record that is not in {name}", proven.index))
        .into())
}
