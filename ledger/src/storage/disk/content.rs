//! Content and its salts, in plain files beside the database, where they are written once, and overwritten in place
//! when they are erased. A file is removed once all of it has been packed. An address is a file's number in the top 24 bits and an offset in the other 40.

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Arc, RwLock},
};

use counterfoil_forest::{Disk, Error, File, Mode};

const OFFSET_BITS: u32 = 40;
/// A file takes no further commit once it has this size.
const FULL: u64 = 256 << 20;

/// Where one event's content lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub address: u64,
    pub length: u32,
}

fn split(address: u64) -> (u64, u64) {
    (address >> OFFSET_BITS, address & ((1 << OFFSET_BITS) - 1))
}

/// The first address of the file in which `address` lies.
pub(crate) fn file_start(address: u64) -> u64 {
    split(address).0 << OFFSET_BITS
}

/// The first address of the file after that.
pub(crate) fn next_file(address: u64) -> u64 {
    (split(address).0 + 1) << OFFSET_BITS
}

/// Where content must go on so that the file in which `end` lies can be freed. Half of the numbers are kept for files that are full.
pub(crate) fn closing(end: u64) -> u64 {
    if end == file_start(end) || end >= 1 << 63 { file_start(end) } else { next_file(end) }
}

#[derive(Clone)]
pub(crate) struct ContentFiles {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// Keeps a reader from seeing half of an overwrite.
    overwrite: Arc<RwLock<()>>,
}

impl ContentFiles {
    pub fn new(disk: Arc<dyn Disk>, directory: PathBuf) -> Self {
        Self { disk, directory, overwrite: Arc::default() }
    }

    /// That of the file in which `address` lies.
    fn path(&self, address: u64) -> PathBuf {
        self.directory.join(format!("{:08}.dat", split(address).0))
    }

    fn create(&self, address: u64) -> io::Result<Box<dyn File>> {
        let file = self.disk.open(&self.path(address), Mode::Create)?;
        self.disk.sync_directory(&self.directory).map(|()| file)
    }

    /// The length of the file in which `address` lies, from there on.
    pub fn rest_of_file(&self, address: u64) -> Result<u64, Error> {
        Ok(self.disk.open(&self.path(address), Mode::Read)?.size()?.saturating_sub(split(address).1))
    }

    /// The first address of each file.
    fn starts(&self) -> Result<Vec<u64>, Error> {
        let names = if self.disk.exists(&self.directory) { self.disk.list(&self.directory)? } else { Vec::new() };
        Ok(names
            .iter()
            .filter_map(|name| Some(name.strip_suffix(".dat")?.parse::<u64>().ok()? << OFFSET_BITS))
            .collect())
    }

    /// Durably removes the files that lie wholly before `address`.
    pub fn remove_before(&self, address: u64) -> Result<(), Error> {
        let earlier = self.starts()?.into_iter().filter(|start| *start < file_start(address));
        earlier.into_iter().try_for_each(|start| self.disk.remove(&self.path(start)))?;
        if self.disk.exists(&self.directory) { Ok(self.disk.sync_directory(&self.directory)?) } else { Ok(()) }
    }

    /// Whether the file in which `end` lies has all that comes before it.
    pub fn reaches(&self, end: u64) -> Result<bool, Error> {
        Ok(end == file_start(end) || self.disk.exists(&self.path(end)) && self.rest_of_file(end - 1)? > 0)
    }

    /// Makes that file end at `end`, with zeros for what it lacks.
    pub fn extend_to(&self, end: u64) -> Result<(), Error> {
        self.disk.create_directory(&self.directory)?;
        self.disk.sync_parent(&self.directory)?;
        let file = self.create(end)?;
        Ok(file.resize(split(end).1).and_then(|()| file.sync())?)
    }

    /// Continues at `end`, which the files must [reach](Self::reaches).
    pub fn appender(&self, end: u64) -> Result<Appender, Error> {
        Ok(Appender { files: self.clone(), file: self.create(end)?, end, is_cut: false })
    }

    pub fn overwriter(&self) -> Overwriter<'_> {
        Overwriter { files: self, open: None }
    }

    pub fn reader(&self) -> FileReader<'_> {
        FileReader { files: self, open: None }
    }
}

pub(crate) struct Appender {
    files: ContentFiles,
    file: Box<dyn File>,
    end: u64,
    is_cut: bool,
}

impl Appender {
    /// The address at which the next [`Self::append`] will write.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Goes on at `address`, the start of a file, unless it has come that far.
    pub fn skip_to(&mut self, address: u64) -> Result<(), Error> {
        if self.end < address {
            *self = self.files.appender(address)?;
        }
        Ok(())
    }

    /// Whether its file has been deleted, so that what is appended would be lost.
    pub fn is_unlinked(&self) -> bool {
        !self.files.disk.exists(&self.files.path(self.end))
    }

    /// Cuts whatever lies beyond the end. It belongs to no commit, so no erasure would reach it. A ledger that may yet turn out to
    /// be an old copy must not call this.
    pub fn cut(&mut self) -> Result<(), Error> {
        if !self.is_cut {
            let ContentFiles { disk, directory, .. } = &self.files;
            self.file.resize(split(self.end).1)?;
            self.file.sync()?;
            let later = std::iter::successors(Some(next_file(self.end)), |start| Some(next_file(*start)));
            later
                .map(|start| self.files.path(start))
                .take_while(|it| disk.exists(it))
                .try_for_each(|it| disk.remove(&it))?;
            disk.sync_directory(directory)?;
            self.is_cut = true;
        }
        Ok(())
    }

    /// Writes and syncs `content`, and starts the next file if this one is then full.
    pub fn append(&mut self, content: &[u8]) -> Result<(), Error> {
        self.cut()?;
        if content.is_empty() {
            return Ok(());
        }
        self.file.write_at(content, split(self.end).1)?;
        self.file.sync()?;
        self.end += content.len() as u64;
        if split(self.end).1 >= FULL {
            *self = self.files.appender(next_file(self.end))?;
        }
        Ok(())
    }
}

/// Writes over content, and syncs each file once. A file that is missing is made.
pub(crate) struct Overwriter<'a> {
    files: &'a ContentFiles,
    open: Option<(u64, Box<dyn File>)>,
}

impl Overwriter<'_> {
    pub fn write(&mut self, address: u64, content: &[u8]) -> Result<(), Error> {
        let ((number, offset), files) = (split(address), self.files);
        let file = match self.open.take_if(|(open, _)| *open == number) {
            Some((_, file)) => file,
            None => {
                self.sync()?;
                let path = files.path(address);
                if files.disk.exists(&path) { files.disk.open(&path, Mode::Write)? } else { files.create(address)? }
            }
        };
        let _alone = files.overwrite.write();
        Ok(self.open.insert((number, file)).1.write_at(content, offset)?)
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        Ok(self.open.take().map_or(Ok(()), |(_, file)| file.sync())?)
    }
}

/// Reads content from the files, keeping the last one open.
pub(crate) struct FileReader<'a> {
    files: &'a ContentFiles,
    open: Option<(u64, Box<dyn File>)>,
}

impl FileReader<'_> {
    pub fn read(&mut self, extent: Extent) -> Result<Vec<u8>, Error> {
        let (number, offset) = split(extent.address);
        let lost = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => {
                Error::Damaged(format!("content file {number} is missing or cut short"))
            }
            _ => error.into(),
        };
        let file = match self.open.take() {
            Some((open, file)) if open == number => file,
            _ => self.files.disk.open(&self.files.path(extent.address), Mode::Read).map_err(lost)?,
        };
        let (mut content, _whole) = (vec![0; extent.length as usize], self.files.overwrite.read());
        self.open.insert((number, file)).1.read_at(&mut content, offset).map_err(lost)?;
        Ok(content)
    }
}
