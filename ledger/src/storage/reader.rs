//! Reading an event wherever it lies: in the journal and a content file, in a blob that has yet to be fetched, or in a pack.

use std::sync::Arc;

use counterfoil_forest::{Error, Forest};
use counterfoil_record::Sealed;
use counterfoil_tlog::Hash;

use super::{
    Storage,
    ahead::Ahead,
    bucket::Blob,
    disk::{
        Slot,
        content::{Extent, FileReader},
        journal,
        rows::Changes,
    },
    packs::{Frame, Marks, Part, Piece},
    retired, retirement,
};

/// All that it takes to find an event.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// That of its goal. It is not read for an event that no head covers yet.
    pub tree_id: u64,
    pub index: u32,
    pub slot: Slot,
}

/// Reads events, and keeps open what it read last. It is for one job, since what it keeps is not erased.
pub(crate) struct EventReader<'a> {
    storage: &'a Storage,
    forest: &'a Forest,
    /// The events up to this commit are in packs. `None` until that has been needed.
    packed: Option<u64>,
    journal: journal::Records<'a>,
    files: FileReader<'a>,
    ahead: Ahead,
    blob: Option<Blob>,
    piece: Option<OpenPiece>,
    record: Vec<u8>,
    content: Vec<u8>,
    /// Unless it may, an event whose pack only the bucket has fails with [`Error::Remote`], and is noted as `missed`.
    pub may_fetch: bool,
    pub missed: Option<Location>,
}

struct OpenPiece {
    piece: Piece,
    records: Arc<Frame>,
    content: Option<Arc<Frame>>,
}

impl<'a> EventReader<'a> {
    pub fn new(storage: &'a Storage, forest: &'a Forest) -> Self {
        let (journal, files) = (journal::Records::new(forest), storage.content.reader());
        let (packed, ahead, blob, piece, record, content) = Default::default();
        Self {
            storage,
            forest,
            packed,
            journal,
            files,
            ahead,
            blob,
            piece,
            record,
            content,
            may_fetch: true,
            missed: None,
        }
    }

    /// Prepares for reading the unpacked events in `slots`, in any order.
    pub fn read_ahead(&mut self, slots: Vec<Slot>) {
        self.ahead.fill(self.storage, self.forest, slots);
    }

    /// The event `at` that place. Its content is empty unless it is read `with_content`.
    pub fn read(&mut self, at: Location, with_content: bool) -> Result<Sealed<'_>, Error> {
        self.load(at, with_content)?;
        Ok(self.loaded())
    }

    /// The same, for a record whose hash must be `leaf`.
    pub fn read_proven(&mut self, at: Location, leaf: Hash, with_content: bool) -> Result<Sealed<'_>, Error> {
        match self.read(at, with_content)? {
            event if Hash::leaf(event.record) == leaf => Ok(event),
            _ => Err(Error::Damaged(format!("its record does not make its leaf hash, in commit {}", at.slot.commit))),
        }
    }

    /// The same with content, which must match the record. Content in a file that does not is mended if there is a bucket.
    pub fn checked(&mut self, at: Location, leaf: Option<Hash>) -> Result<Sealed<'_>, Error> {
        let is_whole = match self.load(at, true) {
            Ok(()) => self.loaded().check_content().is_ok(),
            Err(Error::Damaged(_)) => false,
            Err(error) => return Err(error),
        };
        if is_whole && leaf.is_none_or(|leaf| Hash::leaf(&self.record) == leaf) {
            return Ok(self.loaded());
        }
        // The record is read by itself, to tell which of the two is damaged.
        match leaf {
            Some(leaf) => self.read_proven(at, leaf, false)?,
            None => self.read(at, false)?,
        };
        match self.check_content(at) {
            Err(Error::Damaged(why)) if self.storage.bucket.is_some() && !self.is_packed(at)? => {
                let unmended = |error| Error::Damaged(format!("{why}, and it cannot be mended: {error}"));
                self.storage.mend_content(self.forest, self.journal.read(at.slot)?.1.address).map_err(unmended)?;
                tracing::warn!(why, "damaged content has been mended from the bucket");
                self.files = self.storage.content.reader();
                self.ahead.clear();
                self.check_content(at)?;
            }
            checked => checked?,
        }
        Ok(self.loaded())
    }

    /// Whether the event is in a pack that only the bucket has.
    pub fn is_remote(&mut self, at: Location) -> Result<bool, Error> {
        if !self.is_packed(at)? || self.piece.as_ref().is_some_and(|open| open.has(at)) {
            return Ok(false);
        }
        Ok(!self.storage.packs.has(self.find_piece(at)?.pack))
    }

    fn check_content(&mut self, at: Location) -> Result<(), Error> {
        self.read(at, true)?.check_content().map_err(|why| Error::Damaged(why.to_string()))
    }

    fn loaded(&self) -> Sealed<'_> {
        Sealed { record: &self.record, content: &self.content }
    }

    fn is_packed(&mut self, at: Location) -> Result<bool, Error> {
        let packed = self.packed.map_or_else(|| Marks::load(self.forest).map(|marks| marks.packed), Ok)?;
        Ok(at.slot.commit <= *self.packed.insert(packed))
    }

    fn load(&mut self, at: Location, with_content: bool) -> Result<(), Error> {
        self.record.clear();
        self.content.clear();
        if !self.is_packed(at)? {
            let Err(error) = self.load_hot(at.slot, with_content) else { return Ok(()) };
            // It may have been packed and freed since the marks were read.
            self.packed = None;
            if !self.is_packed(at)? {
                return Err(error);
            }
            self.record.clear();
        }
        // A goal that is retired meanwhile leaves its packs.
        self.load_packed(at, with_content).or_else(|error| Err(if self.is_retired(at)? { retired() } else { error }))
    }

    fn is_retired(&self, at: Location) -> Result<bool, Error> {
        Ok(retirement(self.forest, at.tree_id)?.is_some())
    }

    fn load_hot(&mut self, slot: Slot, with_content: bool) -> Result<(), Error> {
        if let Some(Sealed { record, content }) = self.ahead.get(slot) {
            self.record.extend_from_slice(record);
            self.content.extend_from_slice(if with_content { content } else { &[] });
            return Ok(());
        }
        let (record, extent) = self.journal.read(slot)?;
        self.record.extend_from_slice(record);
        if with_content && extent.length > 0 {
            self.content = self.read_content(extent)?;
        }
        Ok(())
    }

    /// A directory that was made from a snapshot has the older content only in the bucket, until that has been fetched.
    fn read_content(&mut self, extent: Extent) -> Result<Vec<u8>, Error> {
        if self.storage.has_content_at(extent.address) {
            return self.files.read(extent);
        }
        let blob = match self.blob.take().filter(|blob| blob.has(extent)) {
            Some(blob) => blob,
            None => self.storage.fetch_blob(self.forest, extent.address)?,
        };
        Ok(self.blob.insert(blob).at(extent)?.to_vec())
    }

    fn find_piece(&self, at: Location) -> Result<Piece, Error> {
        match Piece::at(self.forest, &Changes::default(), at.tree_id, at.index)? {
            Some(piece) => Ok(piece),
            None if self.is_retired(at)? => Err(retired()),
            None => Err(Error::Damaged(format!("event {} is in no pack", at.index))),
        }
    }

    fn load_packed(&mut self, at: Location, with_content: bool) -> Result<(), Error> {
        let mut open = match self.piece.take().filter(|open| open.has(at)) {
            Some(open) => open,
            None => {
                let piece = self.find_piece(at)?;
                OpenPiece { records: self.frame(at, &piece, Part::Records)?, content: None, piece }
            }
        };
        let item = (at.index - open.piece.events.start) as usize;
        self.record.extend_from_slice(open.records.get(item)?);
        if with_content {
            let frame = open.content.take().map_or_else(|| self.frame(at, &open.piece, Part::Content), Ok)?;
            self.content.extend_from_slice(open.content.insert(frame).get(item)?);
        }
        self.piece = Some(open);
        Ok(())
    }

    fn frame(&mut self, at: Location, piece: &Piece, part: Part) -> Result<Arc<Frame>, Error> {
        if !self.may_fetch && self.storage.is_remote(piece, part) {
            self.missed = Some(at);
            return Err(Error::Remote(format!("pack {} is not cached", piece.pack)));
        }
        self.storage.frame(self.forest, piece, part)
    }
}

impl OpenPiece {
    fn has(&self, at: Location) -> bool {
        self.piece.tree_id == at.tree_id && self.piece.events.contains(&at.index)
    }
}
