//! Writing a process's own events to its spool, and deleting them when they have their answers.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use counterfoil_proto::event::Event;

use super::{PROCESS, Spool, blank::blank_answered, without_secrets};

const FILE_BYTES: usize = 1 << 20;

/// The time in the name of the process's latest file.
static LATEST: AtomicI64 = AtomicI64::new(0);

struct Written {
    path: PathBuf,
    /// The number of its last event.
    last: u64,
    is_synced: bool,
    /// The ids of its events that the ledger refused, and may take later.
    kept: BTreeSet<String>,
}

/// Events are numbered from 1, in the order in which they are sent and answered.
pub(crate) struct Writer {
    spool: Arc<Spool>,
    /// Oldest first.
    files: VecDeque<Written>,
    /// The last of them while it takes more, and its length.
    open: Option<(File, usize)>,
}

impl Writer {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, files: VecDeque::new(), open: None }
    }

    pub fn write(&mut self, event: &Event, number: u64) -> io::Result<()> {
        let mut line = serde_json::to_vec(&without_secrets(event))?;
        line.push(b'\n');
        loop {
            // After a write that fails, the file stays closed, so that a part of a line can only be its last.
            let (mut file, length) = self.open.take().map_or_else(|| self.create(), Ok)?;
            let written = self.files.back_mut().expect("an open file is listed");
            (written.last, written.is_synced) = (number, false);
            file.write_all(&line)?;
            // If it still has its name, whoever takes it away later sees this line.
            if fs::exists(&written.path)? {
                self.open = Some((file, length + line.len())).filter(|(_, length)| *length < FILE_BYTES);
                return Ok(());
            }
        }
    }

    fn create(&mut self) -> io::Result<(File, usize)> {
        LATEST.fetch_max(jiff::Timestamp::now().as_microsecond(), Relaxed);
        let Spool { folder, header, sender } = &*self.spool;
        let path = folder.join(format!("{sender}-{:017}-{}.jsonl", LATEST.fetch_add(1, Relaxed), *PROCESS));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        self.files.push_back(Written { path, last: 0, is_synced: false, kept: BTreeSet::new() });
        file.write_all(format!("{header}\n").as_bytes())?;
        Ok((file, header.len()))
    }

    /// Starts a new file for later events, if the current one holds any up to the number `last`, which are about to be sent.
    pub fn sending(&mut self, last: u64) {
        if self.files.iter().rev().nth(1).is_none_or(|before| before.last < last) {
            self.open = None;
        }
    }

    /// Spares the event with this `number` and `id`, and gives the path of its file.
    pub fn keep(&mut self, number: u64, id: &str) -> Option<PathBuf> {
        let written = self.files.iter_mut().find(|written| written.last >= number)?;
        written.kept.insert(id.into());
        Some(written.path.clone())
    }

    /// Deletes the files that hold only events up to the number `last`.
    pub fn answered(&mut self, last: u64) {
        while let Some(written) = self.files.pop_front_if(|written| written.last <= last) {
            // Another process may have sent it. One that stays is sent again, which does no harm.
            if written.kept.is_empty() {
                drop(fs::remove_file(written.path));
            } else {
                drop(blank_answered(&written.path, u64::MAX, &written.kept));
            }
        }
        self.open.take_if(|_| self.files.is_empty());
    }

    /// The files that have changed since the last call, and their folder.
    pub fn take_unsynced(&mut self) -> Vec<PathBuf> {
        let changed =
            self.files.iter_mut().filter_map(|it| (!std::mem::replace(&mut it.is_synced, true)).then_some(it));
        let mut paths: Vec<PathBuf> = changed.map(|written| written.path.clone()).collect();
        paths.extend((!paths.is_empty()).then(|| self.spool.folder.clone()));
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spool::files;

    #[test]
    fn no_event_is_lost_when_another_process_sends_a_file_that_is_being_written() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path(), "test", "http://a", String::new(), String::new()).unwrap();
        let mut writer = Writer::new(Arc::new(spool));
        let mut write =
            |number: u64| writer.write(&Event { id: number.to_string(), ..Event::default() }, number).unwrap();
        let waiting = || -> Vec<String> {
            let contents = files(folder.path()).unwrap().into_iter().map(|file| file.read().unwrap().unwrap());
            contents.flat_map(|contents| contents.events).map(|event| event.id).collect()
        };
        write(1);
        let file = files(folder.path()).unwrap().remove(0);
        let read = file.read().unwrap().unwrap();
        write(2);
        file.sent(read.length).unwrap();
        assert_eq!(waiting(), ["1", "2"]);
        write(3);
        assert_eq!(waiting(), ["1", "2", "3", "3"]);

        for file in files(folder.path()).unwrap() {
            file.sent(file.read().unwrap().unwrap().length).unwrap();
        }
        write(4);
        assert_eq!(waiting(), ["4"]);
        writer.answered(3);
        assert_eq!(waiting(), ["4"]);
        writer.answered(4);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
