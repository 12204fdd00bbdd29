//! Open tasks on disk, so that the next proxy follows them and a stop still reaches them.
//!
//! Each proxy has a folder in the spool's `tasks`, with a file for each open task, and holds a lock on it while it runs. It
//! takes the files of those that stood in its place and hold no lock.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil::spool::{Spool, addresses, digest};
use counterfoil_proto::{
    Timestamp,
    event::{Event, State},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::proxy::warn;

/// All that is needed to go on with a task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The handover, without its content.
    pub event: Event,
    pub was_asked: bool,
    pub id: Option<String>,
    pub is_confirmed: bool,
    pub state: State,
    pub last_message: Value,
    pub missing_since: Option<Timestamp>,
    pub tenant: Value,
    pub headers: Vec<(String, Vec<u8>)>,
    pub query: Option<String>,
}

pub struct Folder {
    path: PathBuf,
    /// The parts of its name: for the ledger and the agent, for the sender, and for the address.
    marks: [String; 3],
    _lock: File,
}

/// Where a proxy stands. One takes over from another that had its ledger and its agent, and its credential or its address.
pub struct Place<'a> {
    pub ledger: &'a str,
    pub agent: &'a str,
    pub address: &'a str,
}

impl Folder {
    pub fn open(spool: &Spool, place: &Place<'_>) -> Result<Self> {
        let all = spool.folder().join("tasks");
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&all)?;
            ensure!(all.metadata()?.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
            let between = digest(&format!("{} {}", addresses(place.ledger), place.agent));
            let marks = [between, spool.sender().into(), digest(place.address)];
            // It gets its name only once it is locked, or another proxy could take it for one that has ended.
            let new = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(&all)?.keep();
            let lock = File::open(&new)?;
            lock.lock()?;
            let path = all.join(format!("{}-{:016x}", marks.join("-"), rand::random::<u64>()));
            fs::rename(new, &path)?;
            Ok(Self { path, marks, _lock: lock })
        };
        open().with_context(|| format!("cannot keep open tasks in {}", all.display()))
    }

    /// Takes the tasks of the proxies that stood in this one's place and have ended.
    pub fn take_over(&self) -> Vec<Saved> {
        let ([between, sender, address], mut taken) = (&self.marks, Vec::new());
        for other in fs::read_dir(self.path.with_file_name("")).into_iter().flatten().flatten() {
            if let [a, b, c, _] = Vec::from_iter(other.file_name().to_string_lossy().split('-'))[..]
                && a == between
                && (b == sender || c == address)
                && let Err(why) = self.take_from(&other.path(), &mut taken)
            {
                warn(format_args!("cannot take over the tasks in {}: {why}", other.path().display()));
            }
        }
        taken
    }

    /// It does nothing if the proxy of `other` is running, or another has just taken them.
    fn take_from(&self, other: &Path, taken: &mut Vec<Saved>) -> io::Result<()> {
        let Some(_lock) = File::open(other).ok().filter(|folder| folder.try_lock().is_ok() && other.exists()) else {
            return Ok(());
        };
        for file in fs::read_dir(other)? {
            let file = file?;
            if file.path().extension().is_some_and(|kind| kind == "json") {
                let own = self.path.join(file.file_name());
                fs::rename(file.path(), &own)?;
                taken.extend(read(&own));
            }
        }
        fs::remove_dir_all(other)
    }

    fn file(&self, handover: &Event) -> PathBuf {
        self.path.join(format!("{}.json", digest(&handover.id)))
    }

    pub fn save(&self, task: &Saved) {
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            file.write_all(&serde_json::to_vec(task)?)?;
            anyhow::Ok(file.persist(self.file(&task.event)).map(drop)?)
        };
        if let Err(why) = save() {
            warn(format_args!(
                "the task {} will not outlast this proxy, since it cannot be saved: {why}",
                task.event.id
            ));
        }
    }

    pub fn remove(&self, handover: &Event) {
        drop(fs::remove_file(self.file(handover)));
    }

    /// Removes the folder if it holds no task.
    pub fn close(&self) {
        drop(fs::remove_dir(&self.path));
    }
}

fn read(path: &Path) -> Option<Saved> {
    let saved = fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?));
    saved.map_err(|why| warn(format_args!("no stop will reach the task in {}: {why}", path.display()))).ok()
}
