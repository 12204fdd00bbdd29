//! Taking the events that have their answers out of a file that must be kept. No erasure at the ledger would reach them there.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use counterfoil_proto::{event::Event, from_json};

/// Writes spaces over each event in the file's first `length` bytes, unless its id is among the `kept`. The file keeps its name and
/// its length, so this does not disturb a process that is sending it or adding to it.
pub(super) fn blank_answered(path: &Path, length: u64, kept: &BTreeSet<String>) -> io::Result<()> {
    let (file, mut bytes) = (File::options().read(true).write(true).open(path)?, Vec::new());
    (&file).take(length).read_to_end(&mut bytes)?;
    let mut start = 0;
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let text = line.strip_suffix(b"\n").filter(|_| start > 0).and_then(|line| str::from_utf8(line).ok());
        if text.and_then(|text| from_json::<Event>(text).ok()).is_some_and(|event| !kept.contains(&event.id)) {
            file.write_all_at(&vec![b' '; line.len() - 1], start)?;
        }
        start += line.len() as u64;
    }
    Ok(())
}
