//! A service's data directory: its format version, its keys, and a lock against a second process.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_forest::{Disk, File, Mode};

use crate::StoredKey;

/// A folder with the state that a backup is copying. It is there only while that lasts.
pub(crate) const SNAPSHOT: &str = "snapshot";

/// The file `format` of a directory whose `init` has begun and not ended. No service has opened such a directory.
pub const UNFINISHED: &str = "format.init";
/// What an `init` may find in a directory that it has yet to mark. A freshly formatted volume has lost+found.
const BEFORE_INIT: [&str; 3] = ["lost+found", "lock", "format.init.new"];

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
    pub fn mark(self, disk: &dyn Disk, directory: &Path) -> io::Result<()> {
        disk.replace(&directory.join("format"), self.line().as_bytes()).map(drop)
    }

    fn line(self) -> String {
        format!("{} {}\n", self.program, self.version)
    }

    /// The format of `directory`, which must be this one or an earlier version of it.
    pub fn check(self, disk: &dyn Disk, directory: &Path) -> Result<Self> {
        let (Self { program, version }, shown) = (self, directory.display());
        let Some(found) = disk.read(&directory.join("format")).with_context(|| format!("cannot read {shown}"))? else {
            bail!(
                "{shown} is not set up: it has no file `format`. Give the service's own directory, or make one with `{program} init`"
            )
        };
        let found = String::from_utf8_lossy(&found);
        match found.trim().split_once(' ') {
            Some((owner, found)) if owner == program => match found.parse() {
                Ok(found) if (1..=version).contains(&found) => Ok(Self { program, version: found }),
                _ => bail!(
                    "{shown} has format version {found}, and this {program} reads version {version}; use a newer release"
                ),
            },
            _ => bail!("{shown} is not a directory of {program}: its format file says {:?}", found.trim()),
        }
    }
}

/// A directory that this process has to itself for as long as the value lives.
pub struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    _lock: Box<dyn File>,
}

impl Directory {
    /// Sets a service up with `keys` and whatever `fill` adds, and returns its keys. It finishes a directory in which it was
    /// cut short, and changes nothing in one that is set up. `check` says how keys that it finds differ from those asked for.
    pub fn init(
        disk: &Arc<dyn Disk>,
        path: &Path,
        format: Format,
        keys: impl FnOnce() -> Result<Vec<StoredKey>>,
        check: impl Fn(&[StoredKey]) -> Result<()>,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Vec<StoredKey>> {
        let (shown, has) = (path.display(), |name| disk.exists(&path.join(name)));
        let checked = |keys: Vec<StoredKey>| {
            check(&keys).map(|()| keys).with_context(|| format!("{shown} is already set up in another way"))
        };
        disk.create_directory(path).with_context(|| format!("cannot create {shown}"))?;
        if has("format") {
            return checked(Self::keys(&**disk, path, format)?);
        }
        // Any other directory with keys may be a copy whose keys have signed, and those must not start from nothing.
        let is_own = has(UNFINISHED) || disk.list(path)?.iter().all(|name| BEFORE_INIT.contains(&name.as_str()));
        ensure!(is_own, "{shown} is not empty; give a new or empty directory");
        // No key is left in an HSM if the directory is refused, and no file in the directory if the HSM fails.
        let (new, directory) = ((!has("keys")).then(keys).transpose()?, Self::lock(disk, path)?);
        // Another `init` may have run until the lock was taken.
        if has("format") {
            return checked(Self::keys(&**disk, path, format)?);
        }
        directory.write(UNFINISHED, &format.line())?;
        if let Some(new) = new.filter(|_| !has("keys")) {
            directory.write_keys(&new)?;
        }
        let keys = checked(StoredKey::read_all(&**disk, &directory.join("keys"))?)?;
        let is_half_made = |name: &&String| !["lost+found", "lock", "keys", UNFINISHED].contains(&name.as_str());
        directory.list()?.iter().filter(is_half_made).try_for_each(|name| directory.remove(name))?;
        fill(&directory)?;
        // Done last, so that a crash before here leaves nothing that could be served.
        disk.rename(&directory.join(UNFINISHED), &directory.join("format"))?;
        disk.sync_directory(path)?;
        Ok(keys)
    }

    /// Makes a copy of a service, with its `keys` and whatever `fill` adds. The directory must not exist yet, or be empty.
    pub fn create(
        disk: &Arc<dyn Disk>,
        path: &Path,
        format: Format,
        keys: &[StoredKey],
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let shown = path.display();
        disk.create_directory(path).with_context(|| format!("cannot create {shown}"))?;
        ensure!(!disk.exists(&path.join("format")), "{shown} is already set up; give a new or empty directory");
        let is_empty = disk.list(path)?.iter().all(|name| name == "lost+found");
        ensure!(is_empty, "{shown} is not empty; give a new or empty directory");
        let directory = Self::lock(disk, path)?;
        directory.write_keys(keys)?;
        fill(&directory)?;
        // Written last, so that a crash before here leaves nothing that could be served.
        Ok(format.mark(&**disk, path)?)
    }

    /// Opens a directory that [`Self::init`] or [`Self::create`] made.
    pub fn open(disk: &Arc<dyn Disk>, path: &Path, format: Format) -> Result<Self> {
        format.check(&**disk, path)?;
        // What a process that was killed had made for a backup.
        Self::lock(disk, path).inspect(|directory| drop(disk.remove(&directory.join(SNAPSHOT))))
    }

    /// Whether a process has the directory at `path` open.
    pub fn is_in_use(disk: &dyn Disk, path: &Path) -> io::Result<bool> {
        Ok(!disk.open(&path.join("lock"), Mode::Create)?.try_lock()?)
    }

    /// Raises the directory to `format`, so that no earlier release opens what is written from now on.
    pub fn upgrade(&self, format: Format) -> Result<()> {
        if format.check(&*self.disk, &self.path)?.version < format.version {
            format.mark(&*self.disk, &self.path)?;
        }
        Ok(())
    }

    /// Reads a directory's keys, even while it is being served. It needs no HSM.
    pub fn keys(disk: &dyn Disk, path: &Path, format: Format) -> Result<Vec<StoredKey>> {
        format.check(disk, path)?;
        StoredKey::read_all(disk, &path.join("keys"))
    }

    /// Replaces the keys.
    pub fn write_keys(&self, keys: &[StoredKey]) -> io::Result<()> {
        self.write("keys", &keys.iter().map(StoredKey::line).collect::<String>())
    }

    /// The disk that it lies on.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    /// The path of `name` in the directory.
    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Whether it has a file or a directory called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.disk.exists(&self.join(name))
    }

    /// The names in it.
    pub fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list(&self.path)
    }

    /// Replaces the file `name` durably, and whole or not at all.
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        self.disk.replace(&self.join(name), text.as_bytes()).map(drop)
    }

    /// Removes `name` durably, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.join(name))?;
        self.disk.sync_directory(&self.path)
    }

    fn lock(disk: &Arc<dyn Disk>, path: &Path) -> Result<Self> {
        let shown = path.display();
        let lock = disk.open(&path.join("lock"), Mode::Create).with_context(|| format!("cannot write in {shown}"))?;
        let was_free = lock.try_lock().with_context(|| format!("cannot lock {shown}"))?;
        ensure!(was_free, "{shown} is in use by another process; stop that one first");
        Ok(Self { disk: disk.clone(), path: path.to_owned(), _lock: lock })
    }
}
