//! Finding, reading and removing the files that other processes have written to a spool.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use counterfoil_proto::{event::Event, from_json};
use rustix::process::{Pid, geteuid, test_kill_process};

use super::{Header, PROCESS, VERSION, blank::blank_answered};

/// A file that has not changed for so long is left over, even if some process has the id in its name.
const QUIET: Duration = Duration::from_secs(30);

/// A file in a spool.
#[derive(Debug)]
pub struct SpoolFile {
    /// Where it is.
    pub path: PathBuf,
    /// When it was begun, in microseconds since 1970.
    pub time: i64,
    /// The same for all files with one first line.
    pub sender: String,
    /// The process's id and random mark.
    writer: String,
    modified: SystemTime,
}

/// What a file held when it was read.
#[derive(Debug)]
pub struct Contents {
    /// Its first line. A file that was cut off within that has no events either.
    pub header: Option<Header>,
    /// Its events, in their order.
    pub events: Vec<Event>,
    /// What is wrong with the first line that is no event. Such a file must be kept.
    pub damage: Option<io::Error>,
    /// Its length, for [`SpoolFile::sent`].
    pub length: u64,
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(why) if why.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// This user's files in `folder`, oldest first. Another user's could put any events in this one's name.
pub fn files(folder: &Path) -> io::Result<Vec<SpoolFile>> {
    let named = |entry: fs::DirEntry| {
        let file = entry.metadata().ok().filter(|file| file.is_file() && file.uid() == geteuid().as_raw())?;
        let name = entry.file_name().into_string().ok()?;
        let mut parts = name.strip_suffix(".jsonl")?.splitn(3, '-');
        let (sender, time, writer) = (parts.next()?.into(), parts.next()?.parse().ok()?, parts.next()?.into());
        Some(SpoolFile { path: entry.path(), time, sender, writer, modified: file.modified().ok()? })
    };
    let entries = unless_gone(fs::read_dir(folder))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
    let mut files: Vec<SpoolFile> = entries.into_iter().filter_map(named).collect();
    files.sort_by_key(|file| file.time);
    Ok(files)
}

impl SpoolFile {
    /// Whether its writer seems to be gone. A wrong guess costs only a resend or a wait.
    pub(super) fn is_left_over(&self) -> bool {
        let id = self.writer.split('-').next().and_then(|id| id.parse::<u32>().ok());
        let other = id.filter(|id| *id != std::process::id()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let is_running = other.is_some_and(|other| test_kill_process(other).is_ok());
        self.writer != *PROCESS && (!is_running || self.modified.elapsed().is_ok_and(|quiet| quiet > QUIET))
    }

    /// `None` if another process has sent it meanwhile.
    pub fn read(&self) -> io::Result<Option<Contents>> {
        let Some(bytes) = unless_gone(fs::read(&self.path))? else { return Ok(None) };
        let damaged =
            |number: usize, why: String| io::Error::new(ErrorKind::InvalidData, format!("line {number}: {why}"));
        let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let header = lines.next().map(serde_json::from_slice::<Header>).transpose();
        let header = header.map_err(|why| damaged(1, why.to_string()))?;
        if header.as_ref().is_some_and(|header| header.spool != VERSION) {
            return Err(damaged(1, "a newer release has written it".into()));
        }
        let event = |(line, number)| {
            str::from_utf8(line).map_err(|why| why.to_string()).and_then(from_json).map_err(|why| damaged(number, why))
        };
        let mut damage = None;
        let lines = lines.zip(2..).filter(|(line, _)| !line.trim_ascii().is_empty());
        let events = lines.filter_map(|line| event(line).map_err(|why| _ = damage.get_or_insert(why)).ok()).collect();
        Ok(Some(Contents { header, events, damage, length: bytes.len() as u64 }))
    }

    /// Leaves in its first `length` bytes only the `refused` events, by their ids, and the lines that cannot be read.
    pub fn keep(&self, length: u64, refused: &BTreeSet<String>) -> io::Result<()> {
        unless_gone(blank_answered(&self.path, length, refused)).map(drop)
    }

    /// Deletes it, now that the ledger has answered for its first `length` bytes. If it has grown, it is left over again.
    pub fn sent(&self, length: u64) -> io::Result<()> {
        // From the rename on, its writer uses another file.
        let name = format!("{}-{:017}-0-{:016x}.jsonl", self.sender, self.time, rand::random::<u64>());
        let taken = self.path.with_file_name(name);
        let found = unless_gone(fs::rename(&self.path, &taken).and_then(|()| fs::metadata(&taken)))?;
        if found.is_some_and(|found| found.len() == length) {
            unless_gone(fs::remove_file(&taken))?;
        }
        Ok(())
    }
}
