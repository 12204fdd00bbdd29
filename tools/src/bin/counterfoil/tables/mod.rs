//! `tables`: goals, handovers, calls and findings as Parquet. Each run writes the goals that have changed since the last, whole.

mod fetch;
mod folder;
mod rows;
mod table;

use std::{
    collections::{BTreeMap, HashSet},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use counterfoil::{Error, Ledger};
use counterfoil_proto::{
    Timestamp,
    ledger::{Goal, ListGoalsRequest},
    time,
};
use counterfoil_rules::RULES_VERSION;
use fetch::Fetched;
use folder::{Bookmark, Folder};
use futures_util::future::join_all;
use rows::{Call, Found, Handover};
use table::{Cell, Row, Table};
use tonic::Code;

use crate::{
    Exit,
    options::Options,
    output::{self, count, plain},
};

/// So many goals are read at once, unless one of them has more events than this.
const AT_ONCE: usize = 16;
const LARGE_EVENTS: u32 = 5000;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. If it has earlier runs, only the goals that have changed since are added
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Also write tasks, arguments and results. The ledger records that as a disclosure, and erasing there does not reach this copy
    #[arg(long)]
    content: bool,
}

/// One run's tables, while they are written.
struct Run<'a> {
    ledger: &'a Ledger,
    number: u32,
    with_content: bool,
    goals: Table,
    handovers: Table,
    calls: Table,
    findings: Table,
    content: Table,
    due: BTreeMap<String, Timestamp>,
    has_damage: bool,
}

/// `row` with the columns that every table has.
fn of_goal<'a>(goal: &'a str, run: u32, row: Row<'a>) -> Row<'a> {
    [("goal", Cell::Text(goal))].into_iter().chain(row).chain([("run", Cell::number(run))]).collect()
}

fn has_code(error: &anyhow::Error, wanted: Code) -> bool {
    matches!(error.downcast_ref(), Some(Error::Ledger { code, .. }) if Code::from(*code) == wanted)
}

impl<'a> Run<'a> {
    fn start(ledger: &'a Ledger, folder: &Path, number: u32, with_content: bool) -> Result<Self> {
        let table =
            |name: &str, row: Row<'_>| Table::create(&folder.join(format!("{name}.parquet")), &of_goal("", 0, row));
        Ok(Self {
            ledger,
            number,
            with_content,
            goals: table("goals", rows::Goal::default().row())?,
            handovers: table("handovers", Handover::default().row())?,
            calls: table("calls", Call::default().row())?,
            findings: table("findings", Found::default().row())?,
            content: table("content", rows::content(0, "", ""))?,
            due: BTreeMap::new(),
            has_damage: false,
        })
    }

    /// Adds the goals that have grown after `cursor`, and those that are `due`. Returns the next cursor.
    async fn add_changed(&mut self, cursor: String, due: BTreeMap<String, Timestamp>) -> Result<String> {
        let mut request = ListGoalsRequest { grown_after: Some(cursor), page_size: 1000, ..Default::default() };
        let (now, mut waiting) = (time::now(), due);
        let cursor = loop {
            let page = self.ledger.rpc().list_goals(request.clone()).await.map_err(Error::from)?.into_inner();
            page.goals.iter().for_each(|goal| _ = waiting.remove(&goal.key));
            self.add_all(&page.goals).await?;
            if page.next_page_token.is_empty() {
                break page.cursor.context("the ledger gives no cursor; it may be an older release")?;
            }
            request.page_token = page.next_page_token;
        };
        for (key, time) in waiting {
            if time <= now {
                self.add_all(&[Goal { key, ..Goal::default() }]).await?;
            } else {
                self.due.insert(key, time);
            }
        }
        Ok(cursor)
    }

    async fn add_all(&mut self, goals: &[Goal]) -> Result<()> {
        for goals in goals.chunk_by(|a, b| a.events.max(b.events) <= LARGE_EVENTS).flat_map(|it| it.chunks(AT_ONCE)) {
            self.add_some(goals).await?;
        }
        Ok(())
    }

    async fn add_some(&mut self, goals: &[Goal]) -> Result<()> {
        // All are read before any is added. Answers that nobody took up would stall the connection for the content.
        let fetched = join_all(goals.iter().map(|goal| Fetched::get(self.ledger, &goal.key))).await;
        for (Goal { key, .. }, goal) in goals.iter().zip(fetched) {
            // A damaged goal must not keep all others out of the tables, nor be forgotten once it is mended.
            match async { self.add(&goal?).await }.await {
                Err(error) if has_code(&error, Code::DataLoss) => {
                    eprintln!(
                        "warning: the goal {} is left for the next run: {}",
                        plain(key),
                        plain(&error.to_string())
                    );
                    self.due.insert(key.clone(), Timestamp::default());
                    self.has_damage = true;
                }
                added => added.with_context(|| format!("the goal {key}"))?,
            }
        }
        Ok(())
    }

    async fn add(&mut self, goal: &Fetched) -> Result<()> {
        let (id, run, tree) = (goal.listed.goal.as_str(), self.number, goal.judged.tree());
        let mut work = HashSet::new();
        for item in tree.items() {
            if let Some(handover) = Handover::of(goal, item) {
                self.handovers.add(of_goal(id, run, handover.row()))?;
            } else if let Some(call) = Call::of(goal, item) {
                self.calls.add(of_goal(id, run, call.row()))?;
            } else {
                continue;
            }
            work.insert(item.id as usize);
        }
        Found::all(goal).try_for_each(|found| self.findings.add(of_goal(id, run, found.row())))?;
        if self.with_content {
            self.add_content(goal, &work).await?;
        }
        self.due.extend(goal.judged.next_deadline().map(|deadline| (goal.listed.key.clone(), deadline)));
        // This is last, since the views leave out the rows of a goal that has none here.
        self.goals.add(of_goal(id, run, rows::Goal::of(goal).row()))
    }

    /// Adds the content of the items that are `work`. Where several reports of one have a field, the first counts.
    async fn add_content(&mut self, goal: &Fetched, work: &HashSet<usize>) -> Result<()> {
        let (tree, mut seen) = (goal.judged.tree(), HashSet::new());
        let reports = tree.facts().iter().filter(|fact| fact.fields > 0 && rows::is_report(fact));
        let indexes = reports.map(|fact| fact.event.index).filter(|index| work.contains(&tree.item_of(*index)));
        let take = |index: u32, name: &str, text: &str| {
            let event = tree.items()[tree.item_of(index)].fact.event.index;
            if !seen.insert((event, name.to_owned())) {
                return Ok(());
            }
            self.content.add(of_goal(&goal.listed.goal, self.number, rows::content(event, name, text)))
        };
        goal.read_content(self.ledger, &Vec::from_iter(indexes), take).await
    }

    /// Ends the files, and says what they hold.
    fn finish(self) -> Result<String> {
        let tables =
            [(self.goals, "goal"), (self.handovers, "handover"), (self.calls, "call"), (self.findings, "finding")];
        let mut counts = Vec::new();
        for (table, noun) in tables {
            counts.push(count(table.rows, noun));
            table.finish()?;
        }
        counts.extend(self.with_content.then(|| count(self.content.rows, "content field")));
        self.content.finish().map(|()| counts.join(", "))
    }
}

async fn write(ledger: &Ledger, folder: &Folder, content: bool) -> Result<(String, Exit)> {
    let earlier = folder.bookmark()?;
    ensure!(
        earlier.as_ref().is_none_or(|earlier| earlier.content == content),
        "its earlier runs were made {} --content; do the same, or name a new folder",
        if content { "without" } else { "with" }
    );
    let is_first = earlier.is_none();
    // Other rules may judge every goal differently.
    let (cursor, due) =
        earlier.filter(|it| it.rules == RULES_VERSION).map(|it| (it.cursor, it.due)).unwrap_or_default();
    let mut run = Run::start(ledger, &folder.new_draft()?, folder.next_number(), content)?;
    let cursor = run.add_changed(cursor, due).await.map_err(|error| match has_code(&error, Code::OutOfRange) {
        true => anyhow!("its earlier runs are of another ledger, history or reader; name a new folder"),
        false => error,
    })?;
    let bookmark = Bookmark { cursor, rules: RULES_VERSION, content, due: std::mem::take(&mut run.due) };
    let verdict = if run.has_damage { Exit::Wrong } else { Exit::Fine };
    if run.goals.rows == 0 && !is_first {
        return folder.move_bookmark(&bookmark).map(|()| ("No goal has changed since the last run.".into(), verdict));
    }
    let counts = run.finish()?;
    Ok((format!("Wrote {counts} to {}.", folder.commit(&bookmark)?.display()), verdict))
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (ledger, failure) = (options.ledger().await?, || format!("cannot write tables to {}", args.output.display()));
    let folder = Folder::open(&args.output, args.content).with_context(failure)?;
    let written = write(&ledger, &folder, args.content).await;
    let discarded = folder.discard_draft();
    let (said, verdict) = written.and_then(|written| discarded.map(|()| written)).with_context(failure)?;
    let mut out = output::stdout();
    writeln!(out, "{said}")?;
    out.flush()?;
    Ok(verdict)
}
