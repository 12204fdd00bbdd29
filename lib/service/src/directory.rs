//! A service's data directory: its format version, its keys, and a lock against a second process.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_tlog::SignerKey;

/// What a directory holds. Its `format` file says both, as `counterfoil-ledger 1`.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The program that owns it.
    pub program: &'static str,
    /// The version of everything in it.
    pub version: u32,
}

impl Format {
    /// Says that `directory` has this format.
    pub fn mark(self, directory: &Path) -> io::Result<()> {
        replace(directory, "format", &format!("{} {}\n", self.program, self.version))
    }
}

/// A directory that this process has to itself for as long as the value lives.
pub struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Makes a directory with `keys` and whatever `fill` adds. It must not exist yet, or be empty.
    pub fn create(
        path: &Path,
        format: Format,
        keys: &[SignerKey],
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let (shown, program) = (path.display(), format.program);
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(|| format!("cannot create {shown}"))?;
        ensure!(!path.join("format").exists(), "{shown} is already set up; `{program} keys {shown}` prints its keys");
        // A freshly formatted volume has lost+found.
        let is_empty = fs::read_dir(path)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"));
        ensure!(is_empty, "{shown} is not empty; give a new or empty directory");
        let directory = Self::lock(path)?;
        directory.write_keys(keys)?;
        fill(&directory)?;
        // Written last, so that a crash before here leaves nothing that could be served.
        Ok(format.mark(path)?)
    }

    /// Opens a directory that [`Self::create`] made.
    pub fn open(path: &Path, format: Format) -> Result<Self> {
        check_format(path, format)?;
        Self::lock(path)
    }

    /// Reads a directory's private keys, even while it is being served.
    pub fn keys(path: &Path, format: Format) -> Result<Vec<SignerKey>> {
        check_format(path, format)?;
        let file = path.join("keys");
        let read = || {
            Ok::<_, anyhow::Error>(fs::read_to_string(&file)?.lines().map(SignerKey::parse).collect::<Result<_, _>>()?)
        };
        read().with_context(|| format!("cannot read the keys in {}", file.display()))
    }

    /// Replaces the private keys.
    pub fn write_keys(&self, keys: &[SignerKey]) -> io::Result<()> {
        self.write("keys", &keys.iter().map(|key| key.expose() + "\n").collect::<String>())
    }

    /// The path of `name` in the directory.
    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// As [`replace`].
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        replace(&self.path, name, text)
    }

    /// Removes the file `name` durably, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.join(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => sync_directory(&self.path),
        }
    }

    fn lock(path: &Path) -> Result<Self> {
        let shown = path.display();
        let lock = File::create(path.join("lock")).with_context(|| format!("cannot write in {shown}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("{shown} is in use by another process; stop that one first"),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {shown}")),
        }
    }
}

/// Replaces the file `name` in `directory` durably, and whole or not at all. Only its owner can read it.
pub fn replace(directory: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = directory.join(format!("{name}.new"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    // Written by root, it must still be the service's.
    std::os::unix::fs::fchown(&file, Some(directory.metadata()?.uid()), None).ok();
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, directory.join(name))?;
    sync_directory(directory)
}

/// Makes the names in a directory durable. Syncing a new file does not do that.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Checks that `path` is a directory of this format.
pub fn check_format(path: &Path, Format { program, version }: Format) -> Result<()> {
    let shown = path.display();
    let found = match fs::read_to_string(path.join("format")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(
                "{shown} is not set up: it has no file `format`. Give the service's own directory, or make one with `{program} init`"
            )
        }
        found => found.with_context(|| format!("cannot read {shown}"))?,
    };
    match found.trim().split_once(' ') {
        Some((owner, found)) if owner == program && found == version.to_string() => Ok(()),
        Some((owner, found)) if owner == program => {
            bail!("{shown} has format version {found}, and this {program} reads version {version}; use a newer release")
        }
        _ => bail!("{shown} is not a directory of {program}: its format file says {:?}", found.trim()),
    }
}
