//! Reading many events in the journal's order, for a job that then takes them goal by goal.
//!
//! The events of goals that run at the same time lie mixed. One at a time, each would cost a chunk of the journal and a read of a file.

use std::{collections::HashMap, ops::Range};

use counterfoil_forest::{Error, Forest};
use counterfoil_record::Sealed;

use super::{
    Storage,
    disk::{Slot, content::Extent, journal::Records},
};

/// It takes no further event once it has so many bytes.
const MOST_BYTES: usize = 32 << 20;
/// Larger content is read as quickly when it is needed.
const SMALL_CONTENT_BYTES: u32 = 16 << 10;
/// One read takes in gaps of up to the first size, and ends at the second.
const GAP_BYTES: u64 = 8 << 10;
const READ_BYTES: u64 = 256 << 10;

struct Entry {
    record: Range<usize>,
    extent: Extent,
    /// Where the content starts in the buffer.
    content: usize,
}

/// Some events with their content, as they were when they were read. Nothing in them has been checked.
#[derive(Default)]
pub(super) struct Ahead {
    entries: Vec<Entry>,
    /// The position of each among the entries, by its slot.
    positions: HashMap<Slot, usize>,
    bytes: Vec<u8>,
}

impl Ahead {
    /// Takes the events in `slots`, as far as there is room, in place of those it has. If any cannot be read, it takes none: whoever
    /// needs that one meets the failure again, and knows its goal.
    pub fn fill(&mut self, storage: &Storage, forest: &Forest, mut slots: Vec<Slot>) {
        self.clear();
        slots.sort_unstable();
        if self.read_records(storage, forest, slots).and_then(|()| self.read_content(storage)).is_err() {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.positions.clear();
        self.bytes.clear();
    }

    pub fn get(&self, slot: Slot) -> Option<Sealed<'_>> {
        let Entry { record, extent, content } = &self.entries[*self.positions.get(&slot)?];
        Some(Sealed { record: &self.bytes[record.clone()], content: &self.bytes[*content..][..extent.length as usize] })
    }

    fn read_records(&mut self, storage: &Storage, forest: &Forest, slots: Vec<Slot>) -> Result<(), Error> {
        let (mut journal, mut content_bytes) = (Records::new(forest), 0);
        for slot in slots {
            if self.bytes.len() + content_bytes >= MOST_BYTES {
                break;
            }
            let ((record, extent), start) = (journal.read(slot)?, self.bytes.len());
            if extent.length <= SMALL_CONTENT_BYTES && storage.has_content_at(extent.address) {
                self.bytes.extend_from_slice(record);
                self.positions.insert(slot, self.entries.len());
                self.entries.push(Entry { record: start..self.bytes.len(), extent, content: 0 });
                content_bytes += extent.length as usize;
            }
        }
        Ok(())
    }

    fn read_content(&mut self, storage: &Storage) -> Result<(), Error> {
        let (mut files, end) = (storage.content.reader(), |it: &Entry| it.extent.address + u64::from(it.extent.length));
        let are_near = |first: &Entry, next: &Entry| {
            next.extent.address.checked_sub(end(first)).is_some_and(|gap| gap <= GAP_BYTES)
                && first.extent.address / READ_BYTES == next.extent.address / READ_BYTES
        };
        for near in self.entries.chunk_by_mut(are_near) {
            let address = near[0].extent.address;
            let length = (end(&near[near.len() - 1]) - address) as u32;
            let read = if length > 0 { files.read(Extent { address, length })? } else { Vec::new() };
            for entry in near {
                entry.content = self.bytes.len();
                let (start, length) = ((entry.extent.address - address) as usize, entry.extent.length as usize);
                self.bytes.extend_from_slice(&read[start..][..length]);
            }
        }
        Ok(())
    }
}
