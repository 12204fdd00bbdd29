//! `append` and `import`: streaming files to the ledger, and saying what became of every event.

use std::{
    cell::RefCell,
    collections::{BTreeSet, VecDeque},
    io::{self, BufRead, Write},
    mem::{replace, take},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use counterfoil::Ledger;
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, Reason, Stored, Wait, ack},
};
use counterfoil_redact::Redactor;
use counterfoil_rules::retention::{SHORT_RETENTION, is_short, stated_retention};
use counterfoil_tlog::Hash;
use counterfoil_traces::next_log_id;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use prost::Message;
use serde_json::json;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Exit,
    import::NothingToStore,
    input::{self, Sink},
    options::Options,
    output::{count, json_line, plain},
    proofs::Proofs,
    safeguard::{self, SafeguardArgs},
};

const GOALS_NAMED: usize = 10;
/// How far reading may be ahead of sending.
const READ_AHEAD_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Wait until the witnesses have cosigned the events, and not only until they are on the ledger's disk
    #[arg(long)]
    witnessed: bool,
    /// Also wait for the witnesses, and save each event's proof in this folder, as GOAL_KEY-INDEX.tlog-proof
    #[arg(long, value_name = "DIR")]
    proofs: Option<PathBuf>,
    #[command(flatten)]
    safeguards: SafeguardArgs,
    /// Print each stored event's goal, id, index and leaf hash as JSON Lines
    #[arg(long)]
    json: bool,
}

/// Where something was read, what, and the room that it takes until it is sent.
type Item = (String, Result<Event, String>, OwnedSemaphorePermit);

pub async fn run(args: Args, options: &Options, read: fn(Box<dyn BufRead>, Sink<'_>) -> Result<()>) -> Result<Exit> {
    let Args { files, witnessed, proofs, safeguards, json } = args;
    let (witnessed, with_proofs) = (witnessed || proofs.is_some(), proofs.is_some());
    // A mistyped name is found before anything is sent.
    let progress = progress(files.iter().map(|path| size(path)).sum::<Result<_>>()?)?;
    let bar = progress.clone();
    let (ledger, proofs) =
        (safeguards.ledger(options).await?, proofs.map(|folder| Proofs::open(folder, options)).transpose()?);
    let (sender, items) = mpsc::channel::<Item>(2 * Ledger::BATCH_EVENTS);
    let (room, runtime) = (Arc::new(Semaphore::new(READ_AHEAD_BYTES)), Handle::current());
    let reader = thread::spawn(move || {
        let mut has_any = false;
        files.iter().zip(1..).try_for_each(|(path, number)| {
            let (name, mut is_empty, mut has_warned) = (path.display(), true, false);
            let mut sink = |place: String, event: Result<Event, String>| {
                is_empty = false;
                if event.as_ref().ok().and_then(stated_retention).is_some_and(is_short)
                    && !replace(&mut has_warned, true)
                {
                    eprintln!("warning: {name}, {place}: {SHORT_RETENTION}");
                }
                let event = event.and_then(sendable);
                let bytes = event.as_ref().map_or(0, Message::encoded_len).min(READ_AHEAD_BYTES);
                let taken = runtime.block_on(room.clone().acquire_many_owned(bytes as u32))?;
                Ok(sender.blocking_send((format!("{name}, {place}"), event, taken))?)
            };
            match read(Box::new(bar.wrap_read(input::open(path)?)), &mut sink) {
                Err(why) if why.is::<NothingToStore>() && (has_any || number < files.len()) => {
                    eprintln!("{name}: {why}")
                }
                read => {
                    read.with_context(|| name.to_string())?;
                    ensure!(!is_empty, "{name} holds nothing to append");
                    has_any = true;
                }
            }
            Ok(())
        })
    });

    let tally = RefCell::new(Tally::new(json, proofs, progress));
    let interrupted = safeguards.interruption()?;
    let batches = ReceiverStream::new(items)
        .take_until(interrupted.cancelled())
        .ready_chunks(Ledger::BATCH_EVENTS)
        .flat_map(|items| {
            stream::iter(tally.borrow_mut().batches(items.into_iter().map(|(place, event, _room)| (place, event))))
        });
    let wait = if witnessed { Wait::Witnessed } else { Wait::Synced };
    let answered = |events, acks| tally.borrow_mut().answered(events, acks);
    let sent = async {
        let mut batches = batches.boxed_local();
        loop {
            let sent = match with_proofs {
                true => ledger.append_with_proofs(batches, answered).await,
                false => ledger.append(batches, wait, answered).await,
            };
            let look_alikes = take(&mut tally.borrow_mut().look_alikes);
            if sent.is_err() || look_alikes.is_empty() || interrupted.is_cancelled() {
                break sent;
            }
            let again = tally.borrow_mut().batches(look_alikes.into_iter().map(|(place, event)| (place, Ok(event))));
            batches = stream::iter(again).boxed_local();
        }
    }
    .await;
    let verdict = tally.into_inner().finish(witnessed);
    let outcome = || {
        sent.context("not all was sent; it is safe to run the same command again")?;
        ensure!(!interrupted.is_cancelled(), "it was interrupted; it is safe to run the same command again");
        reader.join().ok().context("the reader failed")??;
        verdict
    };
    safeguard::finish(&ledger, outcome()).await
}

/// `None` for a pipe.
fn size(path: &Path) -> Result<Option<u64>> {
    if path == "-" {
        return Ok(None);
    }
    let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!found.is_dir(), "{} is a directory; name the files in it", path.display());
    Ok(found.is_file().then_some(found.len()))
}

/// Shown on standard error, if that is a terminal.
fn progress(bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes} of {total_bytes}, {eta} left {msg}"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} {msg}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}

fn sendable(event: Event) -> Result<Event, String> {
    Ledger::fits(&event).map(|()| event).map_err(|refusal| input::describe(&refusal))
}

struct Tally {
    /// The places of the events that have no answer yet.
    places: VecDeque<String>,
    /// The log records whose ids others have, each with its place and with the id to try next.
    look_alikes: Vec<(String, Event)>,
    appended: u64,
    resent: u64,
    refused: u64,
    secrets: u64,
    /// What the ledger has warned of. Each is told once.
    warnings: BTreeSet<String>,
    /// The first few, and one more if there are more.
    goals: Vec<String>,
    /// With `--json`, whether writing has worked so far.
    json: Option<io::Result<()>>,
    /// Where proofs go, until one could not be saved.
    proofs: Result<Option<Proofs>>,
    progress: ProgressBar,
}

impl Tally {
    fn new(json: bool, proofs: Option<Proofs>, progress: ProgressBar) -> Self {
        let (places, goals, json) = (VecDeque::new(), Vec::new(), json.then_some(Ok(())));
        Self {
            places,
            look_alikes: Vec::new(),
            appended: 0,
            resent: 0,
            refused: 0,
            secrets: 0,
            warnings: BTreeSet::new(),
            goals,
            json,
            proofs: Ok(proofs),
            progress,
        }
    }

    fn batches(&mut self, items: impl Iterator<Item = (String, Result<Event, String>)>) -> Vec<Vec<Event>> {
        let (mut batches, mut bytes) = (Vec::<Vec<Event>>::new(), 0);
        for (place, event) in items {
            match event {
                Err(why) => self.refuse(&place, &why),
                Ok(event) => {
                    self.places.push_back(place);
                    bytes += event.encoded_len();
                    match batches.last_mut() {
                        Some(batch) if bytes <= Ledger::BATCH_BYTES => batch.push(event),
                        _ => {
                            bytes = event.encoded_len();
                            batches.push(vec![event]);
                        }
                    }
                }
            }
        }
        batches
    }

    fn answered(&mut self, events: Vec<Event>, acks: Vec<Ack>) {
        let mut lines = Vec::new();
        for (event, ack) in events.into_iter().zip(acks) {
            let place = self.places.pop_front().unwrap_or_default();
            match ack.result {
                Some(ack::Result::Stored(stored)) => {
                    *if stored.resent { &mut self.resent } else { &mut self.appended } += 1;
                    self.secrets += u64::from(stored.secrets_removed);
                    if !stored.warning.is_empty() && self.warnings.insert(stored.warning.clone()) {
                        self.progress
                            .suspend(|| eprintln!("warning: {}", plain(&format!("{place}: {}", stored.warning))));
                    }
                    let proof = self.save_proof(&place, &event.goal, &stored);
                    if self.json.is_some() {
                        let leaf = Hash::try_from(&stored.leaf_hash[..]).unwrap_or_default().to_string();
                        let mut line = json!({"goal": event.goal, "id": event.id, "index": stored.index, "leaf_hash": leaf, "resent": stored.resent, "secrets_removed": stored.secrets_removed});
                        proof.into_iter().for_each(|path| line["proof"] = json!(path.display().to_string()));
                        drop(json_line(&mut lines, &line));
                    }
                    if self.goals.len() <= GOALS_NAMED && !self.goals.contains(&event.goal) {
                        self.goals.push(event.goal);
                    }
                }
                Some(ack::Result::Refusal(refusal)) => match next_log_id(&event.id) {
                    Some(id) if refusal.reason() == Reason::Conflict => {
                        self.look_alikes.push((place, Event { id, ..event }));
                    }
                    _ => self.refuse(&place, &input::describe(&refusal)),
                },
                None => self.refuse(&place, "the ledger's answer is of a kind that this version does not know"),
            }
        }
        self.progress.set_message(format!("({} stored)", count(self.appended + self.resent, "event")));
        self.json = self.json.take().map(|so_far| so_far.and_then(|()| io::stdout().write_all(&lines)));
    }

    fn save_proof(&mut self, place: &str, goal: &str, stored: &Stored) -> Option<PathBuf> {
        let saved = self.proofs.as_ref().ok()?.as_ref()?.save(goal, stored);
        saved.map_err(|why| self.proofs = Err(why.context(format!("no proof is saved from {place} on")))).ok()
    }

    fn refuse(&mut self, place: &str, why: &str) {
        self.refused += 1;
        self.progress
            .suspend(|| eprintln!("refused: {}", plain(&format!("{place}: {}", Redactor::default().text(why)))));
    }

    fn finish(self, witnessed: bool) -> Result<Exit> {
        self.progress.finish_and_clear();
        if self.secrets > 0 && self.json.is_none() {
            eprintln!("warning: the ledger removed {}", count(self.secrets, "secret"));
        }
        let verdict = if self.refused == 0 { Exit::Fine } else { Exit::Wrong };
        if let Some(written) = self.json {
            return written.map_err(Into::into).and(self.proofs).map(|_| verdict);
        }
        if self.appended + self.resent + self.refused > 0 {
            let (mut out, done) = (io::stdout(), if witnessed { "appended and witnessed" } else { "appended" });
            writeln!(
                out,
                "{} {done}, {} already there, {} refused",
                count(self.appended, "event"),
                self.resent,
                self.refused
            )?;
            self.goals.iter().take(GOALS_NAMED).try_for_each(|goal| writeln!(out, "goal {}", plain(goal)))?;
            if self.goals.len() > GOALS_NAMED {
                writeln!(out, "and more goals, which `counterfoil goals` lists")?;
            }
        }
        self.proofs.map(|_| verdict)
    }
}
