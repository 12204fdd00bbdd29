//! The machine's own disk, with RocksDB as its database.

mod options;
mod rocks;

use std::{
    fs::{self, DirBuilder, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown},
    path::Path,
    sync::Arc,
};

use crate::{Database, Disk, Error, File, Mode, Purpose};

/// The machine's own disk.
pub fn local_disk() -> Arc<dyn Disk> {
    Arc::new(LocalDisk)
}

struct LocalDisk;

impl Disk for LocalDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        let file = options.read(true).write(mode != Mode::Read).create(mode == Mode::Create).mode(0o600).open(path)?;
        if mode == Mode::Create {
            // Made by root, it must still be the service's.
            fchown(&file, Some(path.with_file_name(".").metadata()?.uid()), None).ok();
        }
        Ok(Box::new(file))
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn database(&self, path: &Path, purpose: Purpose) -> Result<Box<dyn Database>, Error> {
        Ok(Box::new(rocks::Rocks::open(path, purpose)?))
    }
}

/// A file that is appended to takes back its own old pages, and not those of the indexes, or new ones that must be mapped.
#[cfg(target_os = "linux")]
fn release_old_pages(file: &fs::File, written: std::ops::Range<u64>) {
    /// So much of the file's end is left in the page cache. The rest is let go in steps.
    const TAIL: u64 = 32 << 20;
    const STEP: u64 = 4 << 20;
    if written.start / STEP < written.end / STEP
        && let Some(old) = std::num::NonZeroU64::new((written.end / STEP * STEP).saturating_sub(TAIL))
    {
        _ = rustix::fs::fadvise(file, 0, Some(old), rustix::fs::Advice::DontNeed);
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)?;
        #[cfg(target_os = "linux")]
        release_old_pages(self, offset..offset + bytes.len() as u64);
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match Self::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
