//! Content and its salts, in plain files beside the database, where they are written once, and overwritten in place
//! when they are erased. An address is a file's number in the top 24 bits and an offset in the other 40.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, RwLock},
};

use counterfoil_forest::Error;
use counterfoil_service::sync_directory;

const OFFSET_BITS: u32 = 40;
/// A file takes no further commit once it has this size.
const FULL: u64 = 256 << 20;

/// Keeps a reader from seeing half of an overwrite.
static OVERWRITING: RwLock<()> = RwLock::new(());

/// Held by whoever overwrites content. Whoever has waited for it finds that the rows which another was working on are done.
pub(crate) static SCRUBBING: Mutex<()> = Mutex::new(());

/// Where one event's content lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub address: u64,
    pub length: u32,
}

fn split(address: u64) -> (u64, u64) {
    (address >> OFFSET_BITS, address & ((1 << OFFSET_BITS) - 1))
}

fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{number:08}.dat"))
}

/// Whether two addresses lie in one file.
pub(crate) fn same_file(one: u64, other: u64) -> bool {
    split(one).0 == split(other).0
}

/// The length of the file in which `address` lies, from there on.
pub(crate) fn rest_of_file(directory: &Path, address: u64) -> Result<u64, Error> {
    let (number, offset) = split(address);
    Ok(path(directory, number).metadata()?.len().saturating_sub(offset))
}

/// Lets an [`Appender`] continue at `end` in an empty `directory`. What lies before can be filled in later.
pub(crate) fn reserve(directory: &Path, end: u64) -> Result<(), Error> {
    let (last, offset) = split(end);
    for number in 0..=last {
        let file = File::create_new(path(directory, number))?;
        file.set_len(if number == last { offset } else { 0 }).and_then(|()| file.sync_all())?;
    }
    Ok(sync_directory(directory)?)
}

pub(crate) struct Appender {
    directory: PathBuf,
    file: File,
    end: u64,
}

impl Appender {
    /// Continues at `end`, where the last commit's content ends. Whatever lies beyond belongs to no commit, and is cut.
    pub fn open(directory: &Path, end: u64) -> Result<Self, Error> {
        let (number, offset) = split(end);
        let file = File::options().write(true).create(offset == 0).truncate(false).open(path(directory, number))?;
        if file.metadata()?.len() < offset {
            return Err(Error::Damaged(format!("content file {number} is shorter than its last commit says")));
        }
        file.set_len(offset)?;
        for later in (number + 1..).map(|later| path(directory, later)).take_while(|later| later.exists()) {
            fs::remove_file(later)?;
        }
        sync_directory(directory)?;
        Ok(Self { directory: directory.to_owned(), file, end })
    }

    /// The address at which the next [`Self::append`] will write.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Writes and syncs `content`, and starts the next file if this one is then full.
    pub fn append(&mut self, content: &[u8]) -> Result<(), Error> {
        if content.is_empty() {
            return Ok(());
        }
        let (number, offset) = split(self.end);
        self.file.write_all_at(content, offset)?;
        self.file.sync_data()?;
        self.end += content.len() as u64;
        if offset + content.len() as u64 >= FULL {
            *self = Self::open(&self.directory, (number + 1) << OFFSET_BITS)?;
        }
        Ok(())
    }
}

/// Writes over content, and syncs each file once.
pub(crate) struct Overwriter<'a> {
    directory: &'a Path,
    open: Option<(u64, File)>,
}

impl<'a> Overwriter<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory, open: None }
    }

    pub fn write(&mut self, address: u64, content: &[u8]) -> Result<(), Error> {
        let (number, offset) = split(address);
        let file = match self.open.take_if(|(open, _)| *open == number) {
            Some((_, file)) => file,
            None => self.sync().and_then(|()| Ok(File::options().write(true).open(path(self.directory, number))?))?,
        };
        let _alone = OVERWRITING.write();
        Ok(self.open.insert((number, file)).1.write_all_at(content, offset)?)
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        Ok(self.open.take().map_or(Ok(()), |(_, file)| file.sync_data())?)
    }
}

/// Reads content from the files, keeping the last one open.
pub(crate) struct Files<'a> {
    directory: &'a Path,
    open: Option<(u64, File)>,
}

impl<'a> Files<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory, open: None }
    }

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
            _ => File::open(path(self.directory, number)).map_err(lost)?,
        };
        let (mut content, _whole) = (vec![0; extent.length as usize], OVERWRITING.read());
        self.open.insert((number, file)).1.read_exact_at(&mut content, offset).map_err(lost)?;
        Ok(content)
    }
}
