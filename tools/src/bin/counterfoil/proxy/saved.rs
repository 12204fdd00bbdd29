//! Open tasks on disk, so that the next proxy follows them and a stop still reaches them.
//!
//! Each proxy has a folder in the spool's `tasks`, with a file for each open task, and holds a lock on it while it runs. It
//! takes the files of those that stood in its place and hold no lock.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::http::HeaderMap;
use counterfoil::spool::{Spool, addresses, digest};
use counterfoil_proto::event::Event;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::warn;

/// How often a proxy looks for the tasks of one that has ended. In a rolling restart, the old one ends after the new one has started.
pub const TAKEOVER: Duration = Duration::from_secs(1);

/// A client's headers, as a task's file holds them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Headers(Vec<(String, Vec<u8>)>);

impl From<&HeaderMap> for Headers {
    fn from(headers: &HeaderMap) -> Self {
        Self(headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect())
    }
}

impl From<Headers> for HeaderMap {
    fn from(Headers(headers): Headers) -> Self {
        headers.into_iter().filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?))).collect()
    }
}

pub struct Folder {
    /// The spool's `tasks`.
    all: PathBuf,
    path: PathBuf,
    /// The parts of its name: for the ledger and the server, for the sender, and for the address.
    marks: [String; 3],
    /// The folder is made for its first task, and is locked from then on.
    lock: Mutex<Option<File>>,
}

/// Where a proxy stands. One takes over from another that had its ledger and its server, and its credential or its address.
pub struct Place<'a> {
    pub ledger: &'a str,
    /// The protocol, with the server's URL or command.
    pub server: &'a str,
    /// Where it listens, if it does.
    pub address: Option<&'a str>,
}

/// Another user could put tasks there, or take them away.
fn check_owner(folder: &Path) -> io::Result<()> {
    let is_foreign = folder.metadata().is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw());
    if is_foreign { Err(io::Error::other("the folder of tasks belongs to another user")) } else { Ok(()) }
}

impl Folder {
    pub fn open(spool: &Spool, place: &Place<'_>) -> Result<Self> {
        let all = spool.folder().join("tasks");
        check_owner(&all).with_context(|| format!("cannot keep open tasks in {}", all.display()))?;
        let between = digest(&format!("{} {}", addresses(place.ledger), place.server));
        let marks = [between, spool.sender().into(), digest(place.address.unwrap_or(spool.sender()))];
        let path = all.join(format!("{}-{:016x}", marks.join("-"), rand::random::<u64>()));
        Ok(Self { all, path, marks, lock: Mutex::default() })
    }

    fn make(&self) -> io::Result<()> {
        let mut held = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        if held.is_some() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.all)?;
        check_owner(&self.all)?;
        // It gets its name only once it is locked, or another proxy could take it for one that has ended.
        let new = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(&self.all)?.keep();
        let lock = File::open(&new)?;
        lock.lock()?;
        fs::rename(new, &self.path)?;
        *held = Some(lock);
        Ok(())
    }

    /// Takes the tasks of the proxies that stood in this one's place and have ended.
    pub fn take_over<T: DeserializeOwned>(&self) -> Vec<T> {
        let ([between, sender, address], mut taken) = (&self.marks, Vec::new());
        for other in fs::read_dir(&self.all).into_iter().flatten().flatten() {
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
    fn take_from<T: DeserializeOwned>(&self, other: &Path, taken: &mut Vec<T>) -> io::Result<()> {
        let Some(_lock) = File::open(other).ok().filter(|folder| folder.try_lock().is_ok() && other.exists()) else {
            return Ok(());
        };
        self.make()?;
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

    fn file(&self, work: &Event) -> PathBuf {
        self.path.join(format!("{}.json", digest(&work.id)))
    }

    /// Saves the `task` of the handover or the call that `work` began.
    pub fn save(&self, work: &Event, task: &impl Serialize) {
        let save = || {
            self.make()?;
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            file.write_all(&serde_json::to_vec(task)?)?;
            anyhow::Ok(file.persist(self.file(work)).map(drop)?)
        };
        if let Err(why) = save() {
            warn(format_args!("the task {} will not outlast this proxy, since it cannot be saved: {why}", work.id));
        }
    }

    pub fn remove(&self, work: &Event) {
        drop(fs::remove_file(self.file(work)));
    }

    /// Removes the folder if it holds no task.
    pub fn close(&self) {
        drop(fs::remove_dir(&self.path));
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let saved = fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?));
    saved.map_err(|why| warn(format_args!("no stop will reach the task in {}: {why}", path.display()))).ok()
}
