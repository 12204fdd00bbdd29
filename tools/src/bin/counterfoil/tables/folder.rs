//! The folder of the tables: `views.sql`, and in `runs` a numbered folder for each run that had something to write.
//!
//! A run's tables and its bookmark are written into `.draft`, and appear together when that is renamed.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil_proto::Timestamp;
use serde::{Deserialize, Serialize};

const BOOKMARK: &str = "bookmark.json";
const VIEWS: &str = include_str!("views.sql");

/// Where the next run continues.
#[derive(Serialize, Deserialize)]
pub struct Bookmark {
    pub cursor: String,
    /// The version of the rules by which the rows were made.
    pub rules: u32,
    pub content: bool,
    /// The keys of the goals that are to be read again from some time on, even if they do not grow.
    pub due: BTreeMap<String, Timestamp>,
}

pub struct Folder {
    path: PathBuf,
    /// The number of the last run, or 0.
    last: u32,
    _lock: File,
}

/// Makes or replaces a file in one step.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(fs::rename(draft, path)?)
}

impl Folder {
    /// Makes the folder if need be, and keeps other runs out of it. A new one that `is_private` is only for its owner.
    pub fn open(path: &Path, is_private: bool) -> Result<Self> {
        let runs = path.join("runs");
        let is_new = || fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none());
        ensure!(runs.is_dir() || is_new(), "it holds other files; name a new folder");
        DirBuilder::new().recursive(true).mode(if is_private { 0o700 } else { 0o777 }).create(&runs)?;
        let lock = File::open(&runs)?;
        lock.try_lock().context("another run is writing there")?;
        let mut last = 0;
        for entry in fs::read_dir(runs)? {
            last = last.max(entry?.file_name().to_string_lossy().parse().unwrap_or(0));
        }
        Ok(Self { path: path.to_owned(), last, _lock: lock })
    }

    fn run(&self, number: u32) -> PathBuf {
        self.path.join(format!("runs/{number:06}"))
    }

    fn draft(&self) -> PathBuf {
        self.path.join(".draft")
    }

    pub fn next_number(&self) -> u32 {
        self.last.saturating_add(1)
    }

    /// That of the last run.
    pub fn bookmark(&self) -> Result<Option<Bookmark>> {
        let path = self.run(self.last).join(BOOKMARK);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        (self.last > 0).then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    /// An empty folder for the next run's tables, in place of what a run that was killed has left.
    pub fn new_draft(&self) -> Result<PathBuf> {
        self.discard_draft()?;
        Ok(fs::create_dir(self.draft()).map(|()| self.draft())?)
    }

    pub fn discard_draft(&self) -> Result<()> {
        match fs::remove_dir_all(self.draft()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Makes the draft the next run, and says where that is.
    pub fn commit(&self, bookmark: &Bookmark) -> Result<PathBuf> {
        write_whole(&self.path.join("views.sql"), VIEWS.as_bytes())?;
        write_whole(&self.draft().join(BOOKMARK), &serde_json::to_vec(bookmark)?)?;
        // Without this, a crash could leave a run with a bookmark and no tables.
        File::open(self.draft())?.sync_all()?;
        let run = self.run(self.next_number());
        fs::rename(self.draft(), &run)?;
        File::open(self.path.join("runs"))?.sync_all()?;
        Ok(run)
    }

    /// Lets the last run stand for a later place too, since nothing in between was to be written.
    pub fn move_bookmark(&self, bookmark: &Bookmark) -> Result<()> {
        write_whole(&self.run(self.last).join(BOOKMARK), &serde_json::to_vec(bookmark)?)
    }
}
