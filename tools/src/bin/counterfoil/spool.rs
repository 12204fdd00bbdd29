//! `spool`: the events that killed or ended processes have left on disk, and where the proxies keep theirs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{
    Ledger,
    spool::{Contents, Header, Spool, SpoolFile, addresses, files},
};
use counterfoil_proto::ledger::{Ack, Reason, Wait, ack};
use futures_util::stream;
use serde_json::json;

use crate::{
    Exit, input,
    options::Options,
    output::{self, count, json_line, plain},
    safeguard::{self, SafeguardArgs},
};

#[derive(Clone, clap::Args)]
pub struct Folder {
    /// Where events wait until the ledger has them, or `off` [default: ~/.local/state/counterfoil/spool]
    #[arg(long, global = true, value_name = "DIR", env = "COUNTERFOIL_SPOOL")]
    spool: Option<std::ffi::OsString>,
}

impl Folder {
    fn given(&self) -> Option<&Path> {
        self.spool.as_deref().filter(|given| !given.is_empty()).map(Path::new)
    }

    fn is_off(&self) -> bool {
        self.given().is_some_and(|given| given == "off")
    }

    fn path(&self) -> Result<PathBuf> {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|state| state.is_absolute());
        let usual = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let usual = usual.map(|state| state.join("counterfoil/spool"));
        self.given().map(Path::to_owned).or(usual).context("there is no home folder")
    }

    /// The spool of a proxy that signs with `key`. If the usual folder is unfit there is none, and `warn` hears why.
    pub fn open(&self, options: &Options, key: String, warn: fn(String)) -> Result<Option<Spool>> {
        if self.is_off() {
            return Ok(None);
        }
        let opened = self.path().and_then(|path| {
            Spool::open(&path, "proxy", options.ledger_url(), options.credential_source()?, key)
                .with_context(|| format!("cannot write the spool in {}", path.display()))
        });
        match opened {
            Err(why) if self.given().is_none() => {
                warn(format!("events wait only in memory, and a kill loses them: {why:#}; give a folder with --spool"));
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    folder: Folder,
    /// Print what waits as JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send what was written for this ledger with this command's credential and key, and delete it
    #[command(after_help = "Examples:\n  counterfoil spool send\n  counterfoil spool send --sender 5f3a9c0d1e2b4a67")]
    Send {
        /// Send this sender's events instead, whatever ledger, credential and key it had. `counterfoil spool` lists the ids
        #[arg(long, value_name = "ID")]
        sender: Vec<String>,
        #[command(flatten)]
        safeguards: SafeguardArgs,
    },
}

pub async fn run(Args { command, folder, json }: Args, options: &Options) -> Result<Exit> {
    ensure!(!folder.is_off(), "the spool is off; name its folder with --spool");
    let path = folder.path()?;
    let files = files(&path).with_context(|| format!("cannot read the spool in {}", path.display()))?;
    match command {
        None => list(&files, &path, json),
        Some(Command::Send { sender, safeguards }) => {
            if let Some(unknown) = sender.iter().find(|id| files.iter().all(|file| file.sender != **id)) {
                bail!("no events of the sender {unknown} wait; `counterfoil spool` lists the senders");
            }
            let (urls, credential, key) =
                (addresses(options.ledger_url()), options.credential_source()?, safeguards.key_id()?);
            let is_chosen = |file: &SpoolFile, header: &Header| match sender.is_empty() {
                true => {
                    (&header.credential, &header.key) == (&credential, &key)
                        && header.ledger.split(',').any(|url| urls.split(',').any(|own| own == url))
                }
                false => sender.contains(&file.sender),
            };
            let ledger = safeguards.ledger(options).await?;
            safeguard::finish(&ledger, send(&files, &ledger, is_chosen).await).await
        }
    }
}

/// A file that cannot be read is named, and makes the `verdict` wrong.
fn read(file: &SpoolFile, verdict: &mut Exit) -> Option<Contents> {
    let contents = file.read();
    if let Some(why) = contents.as_ref().map_or_else(Some, |contents| contents.as_ref()?.damage.as_ref()) {
        eprintln!("error: {}", plain(&format!("{} cannot be read: {why}", file.path.display())));
        *verdict = Exit::Wrong;
    }
    contents.ok()?
}

fn saved_tasks(folder: &Path) -> usize {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries(folder.join("tasks")).flat_map(|proxy| entries(proxy.path())).count()
}

fn list(files: &[SpoolFile], folder: &Path, json: bool) -> Result<Exit> {
    let (mut senders, mut verdict) = (BTreeMap::<(Header, &str), (u64, i64)>::new(), Exit::Fine);
    for file in files {
        if let Some(Contents { header: Some(header), events, .. }) = read(file, &mut verdict) {
            senders.entry((header, &file.sender)).or_insert((0, file.time)).0 += events.len() as u64;
        }
    }
    let mut out = output::stdout();
    if senders.is_empty() && !json && verdict == Exit::Fine {
        writeln!(out, "No events wait in {}.", folder.display())?;
    }
    for ((Header { client, ledger, credential, key, .. }, id), (events, time)) in senders {
        let since = jiff::Timestamp::from_second(time / 1_000_000).unwrap_or_default().to_string();
        if json {
            let line = json!({"sender": id, "ledger": ledger, "events": events, "since": since, "client": client, "credential": credential, "key": key});
            json_line(&mut out, &line)?;
        } else {
            let sender =
                Vec::from_iter([client, credential, key].into_iter().filter(|part| !part.is_empty())).join(", ");
            writeln!(
                out,
                "{}",
                plain(&format!(
                    "{} for {ledger} since {since}, from the sender {id} ({sender})",
                    count(events, "event")
                ))
            )?;
        }
    }
    if let (tasks @ 1.., false) = (saved_tasks(folder), json) {
        let tasks = count(tasks as u64, "task");
        writeln!(
            out,
            "Proxies keep {tasks} in {}, with the credentials of those that are open.",
            folder.join("tasks").display()
        )?;
    }
    out.flush()?;
    Ok(verdict)
}

async fn send(files: &[SpoolFile], ledger: &Ledger, is_chosen: impl Fn(&SpoolFile, &Header) -> bool) -> Result<Exit> {
    let (mut verdict, mut stored, mut foreign) = (Exit::Fine, 0, 0);
    for file in files {
        let Some(Contents { header, events, damage, length }) = read(file, &mut verdict) else { continue };
        if header.is_some_and(|header| !is_chosen(file, &header)) {
            foreign += events.len() as u64;
            continue;
        }
        let mut refused = BTreeSet::new();
        let answered = |events: Vec<_>, acks: Vec<Ack>| {
            for (counterfoil::event::Event { goal, id, .. }, ack) in events.into_iter().zip(acks) {
                let Some(ack::Result::Refusal(refusal)) = ack.result else {
                    stored += 1;
                    continue;
                };
                // A client withdraws a request that had no answer under the same id, in case the ledger never got it.
                if refusal.reason() == Reason::Conflict {
                    eprintln!("warning: {}", plain(&format!("goal {goal} already has another event with the id {id}")));
                    continue;
                }
                // Another credential, or the same after a repair, may get it through.
                if matches!(refusal.reason(), Reason::Forbidden | Reason::Damaged) {
                    refused.insert(id.clone());
                }
                verdict = Exit::Wrong;
                eprintln!("refused: {}", plain(&format!("event {id} of goal {goal}: {}", input::describe(&refusal))));
            }
        };
        let batches = stream::iter(events.chunks(Ledger::BATCH_EVENTS).map(<[_]>::to_vec));
        ledger
            .append(batches, Wait::Synced, answered)
            .await
            .context("not all was sent; the rest stays in the spool")?;
        if damage.is_some() || !refused.is_empty() {
            file.keep(length, &refused).with_context(|| format!("cannot write {}", file.path.display()))?;
            eprintln!("{} stays in the spool.", file.path.display());
        } else {
            file.sent(length).with_context(|| format!("cannot remove {}", file.path.display()))?;
        }
    }
    let mut out = std::io::stdout();
    writeln!(out, "{} sent", count(stored, "event"))?;
    if foreign > 0 {
        writeln!(
            out,
            "{} of other senders left; `counterfoil spool` lists them, and --sender ID sends them",
            count(foreign, "event")
        )?;
    }
    Ok(verdict)
}
