//! `incident` and `incidents`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use counterfoil::{Error, Ledger};
use counterfoil_extract::{Deadline, Statement, puts_off, template};
use counterfoil_proto::{
    ledger::{Hold, OpenIncidentRequest},
    time,
};
use serde_json::json;

use crate::{
    Exit, input,
    options::Options,
    output::{self, ListArgs, count, json_line, plain, table},
    person::Person,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a commented incident file to fill in
    #[command(after_help = "Example:\n  counterfoil incident new -o incident.toml")]
    New {
        /// Where to save it. It must not exist yet [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Open an incident with no extract yet, which holds the goals' content and starts showing the time left
    #[command(after_help = "Example:\n  counterfoil incident open refund-1 --incident incident.toml")]
    Open(Reported),
}

#[derive(clap::Args)]
pub struct Reported {
    /// The goals' ids or keys
    #[arg(required = true, value_name = "GOAL")]
    pub goals: Vec<String>,
    /// The incident file, as `counterfoil incident new` writes it
    #[arg(long, value_name = "FILE")]
    pub incident: PathBuf,
    #[command(flatten)]
    pub person: Person,
    /// Print the incident as JSON
    #[arg(long)]
    pub json: bool,
}

pub fn read(path: &Path) -> Result<(String, Statement)> {
    let file = input::open(path)?;
    let read = || {
        let text = counterfoil_text::read(file, Statement::MAX_BYTES)?;
        let statement = Statement::parse_new(&text, time::now())?;
        anyhow::Ok((text, statement))
    };
    read().with_context(|| path.display().to_string())
}

/// Seconds until the first report is due.
fn seconds_left(hold: &Hold) -> i64 {
    hold.due_time.unwrap_or_default().seconds - time::now().seconds
}

fn time_left(hold: &Hold) -> String {
    let (seconds, minutes) = (seconds_left(hold), seconds_left(hold).unsigned_abs() / 60);
    let span = match (minutes / (24 * 60), minutes / 60 % 24) {
        (0, hours) => format!("{hours} h {} min", minutes % 60),
        (days, hours) => format!("{} {hours} h", count(days, "day")),
    };
    match () {
        () if seconds >= 0 => format!("{span} left"),
        () if hold.first_issued_time.is_some() => format!("{span} ago"),
        () => format!("PASSED {span} ago"),
    }
}

pub fn tell(out: &mut impl Write, hold: &Hold, stated: &Statement) -> io::Result<()> {
    let deadline = Deadline::new(&hold.incident.clone().unwrap_or_default(), &stated.zone());
    let rows = [
        ("Incident", format!("{}, which holds the content of {}", hold.id, count(hold.goals.len(), "goal"))),
        ("Due", format!("{} by the cautious count: {}", deadline.due_time, time_left(hold))),
        ("Why", format!("{} days from awareness, for {}", deadline.days, deadline.reason)),
        ("Missing", Some(stated.missing().join(", ")).filter(|keys| !keys.is_empty()).unwrap_or("nothing".into())),
    ];
    let is_earlier = hold.incident.as_ref().is_some_and(|recorded| puts_off(recorded, &stated.incident()));
    let advice = if hold.issued.is_none() {
        ". If that was a slip, give the file incident = \"ID\" and correction = \"REASON\""
    } else {
        ""
    };
    let earlier = is_earlier
        .then(|| ("Earlier", format!("an earlier statement gave an earlier deadline, which still counts{advice}")));
    rows.iter().chain(&earlier).try_for_each(|(label, text)| writeln!(out, "  {label:9} {}", plain(text)))
}

/// A first report with another `aware_at` opens a second incident, which may not be what was meant.
pub async fn warn_of_others(ledger: &Ledger, hold: &Hold) {
    let is_other = |other: &&Hold| {
        other.incident.is_some() && other.id != hold.id && other.goals.iter().any(|goal| hold.goals.contains(goal))
    };
    for other in ledger.holds().await.iter().flatten().filter(is_other) {
        let (id, left) = (plain(&other.id), time_left(other));
        eprintln!(
            "warning: {id} is open on the same goal ({left}). To report on that one, put incident = \"{id}\" in the file. \
             If its aware_at was a slip, close this one and give correction = \"REASON\" too"
        );
    }
}

pub async fn run(command: Command, options: &Options) -> Result<Exit> {
    let mut out = output::stdout();
    match command {
        Command::New { output: None } => out.write_all(template().as_bytes())?,
        Command::New { output: Some(path) } => {
            let written = File::create_new(&path).and_then(|mut file| file.write_all(template().as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Command::Open(Reported { goals, incident, person, json }) => {
            let (incident_file, stated) = read(&incident)?;
            let request = OpenIncidentRequest { goals, incident_file, by: person.id(options), disclosure: None };
            let ledger = options.ledger().await?;
            let opened = ledger.rpc().open_incident(request).await.map_err(Error::from)?;
            let hold = opened.into_inner().hold.unwrap_or_default();
            warn_of_others(&ledger, &hold).await;
            if json {
                json_line(&mut out, &hold)
            } else {
                writeln!(out, "It is on the record.").and_then(|()| tell(&mut out, &hold, &stated))
            }?;
        }
    }
    out.flush()?;
    Ok(Exit::Fine)
}

pub async fn list(args: ListArgs, options: &Options) -> Result<Exit> {
    let (mut open, mut out) = (options.ledger().await?.holds().await?, output::stdout());
    open.retain(|hold| hold.incident.is_some());
    open.sort_by_key(|hold| hold.due_time);
    let row = |hold: &Hold| {
        let last = hold.issued.as_ref().map_or("none yet".into(), |issued| {
            format!("{} {}{}", issued.number, issued.report_type, if issued.provisional { ", PROVISIONAL" } else { "" })
        });
        [hold.id.clone(), hold.due_time.unwrap_or_default().to_string(), time_left(hold), last, hold.goals.join(", ")]
    };
    if args.json {
        for hold in &open {
            let mut line = json!(hold);
            line["seconds_left"] = seconds_left(hold).into();
            json_line(&mut out, &line)?;
        }
    } else if open.is_empty() {
        writeln!(out, "No incident is open.")?;
    } else {
        table(&mut out, ["INCIDENT", "FIRST REPORT DUE", "", "LAST EXTRACT", "GOALS"], open.iter().map(row))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}
