//! A database that can be opened again after a failed write, or replaced, while others hold on to it.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use crate::{
    Disk, Error, Forest, Mode, Purpose,
    forest::Failure,
    watermark::{self, Watermark},
};

/// So many bytes must fit on the disk before a store is opened again.
const ROOM: usize = 1 << 20;

/// A [`Forest`] at a path.
pub struct Store {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    forest: RwLock<Option<Forest>>,
    /// The damage that has stopped a write.
    damage: Mutex<Option<String>>,
}

impl Store {
    /// Makes an empty store at `path`, or opens the one that is there.
    pub fn create(disk: &Arc<dyn Disk>, path: &Path) -> Result<Self, Error> {
        if !disk.exists(&watermark::path(path)) {
            disk.database(path, Purpose::Create)?;
        }
        Self::open(disk, path)
    }

    /// Opens the store at `path`. A missing one is an error, and so is one that has lost writes: going on from less under
    /// the same key would fork the log.
    pub fn open(disk: &Arc<dyn Disk>, path: &Path) -> Result<Self, Error> {
        let forest = RwLock::new(Some(Forest::open(&**disk, path, Purpose::Serve)?));
        Ok(Self { disk: disk.clone(), path: path.to_owned(), forest, damage: Mutex::new(None) })
    }

    /// Lets the closed store at `path` be opened with whatever it has. The caller must see to it that nothing is signed
    /// which contradicts what may have been lost.
    pub fn lower_watermark(disk: &dyn Disk, path: &Path) -> Result<(), Error> {
        Ok(Watermark::create(disk, path, 0).map(drop)?)
    }

    /// Checks the closed store at `path` against its watermark, and reads from the disk each table file whose name `is_wanted`.
    pub fn verify(disk: &dyn Disk, path: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        Forest::inspect(disk, path)?.database.verify(&is_wanted)
    }

    /// Moves the closed store at `from` to `to`, where there must be none, and gives it its watermark there.
    pub fn install(disk: &dyn Disk, from: &Path, to: &Path) -> Result<(), Error> {
        Watermark::create(disk, to, Watermark::read(disk, from)?.unwrap_or(0))?;
        disk.rename(from, to)?;
        Ok(disk.sync_parent(to)?)
    }

    /// Runs `work` on the open database. It blocks, and must not call back into this store.
    pub fn with<T, E: From<Error>>(&self, work: impl FnOnce(&Forest) -> Result<T, E>) -> Result<T, E> {
        work(self.forest.read().unwrap_or_else(PoisonError::into_inner).as_ref().ok_or(Error::Recovering)?)
    }

    /// Makes a store at the new `path`, and its watermark, with all that this one has now. Files are linked and not copied, so
    /// it is quick.
    pub fn snapshot(&self, path: &Path) -> Result<(), Error> {
        self.with(|forest| {
            let writes = forest.count_writes()?.0;
            forest.database.snapshot(path)?;
            Ok(Watermark::create(&*self.disk, path, writes).map(drop)?)
        })
    }

    /// Whether a write has failed, and [`Self::recover`] has not succeeded since.
    pub fn has_failed(&self) -> bool {
        self.with(|forest| Ok::<_, Error>(forest.failure.get().is_some())).unwrap_or(true)
    }

    /// Whether it is open. It is not after it could not be opened again.
    pub fn is_open(&self) -> bool {
        self.with(|_| Ok::<_, Error>(())).is_ok()
    }

    /// The damage in a table file that has stopped a write, if any has. The store has been served without compactions since.
    pub fn damage(&self) -> Option<String> {
        self.damage.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Opens the database again if a write has failed. The caller must then forget all that it holds in memory.
    pub fn recover(&self) -> Result<(), Error> {
        if !self.has_failed() {
            return Ok(());
        }
        // Opening needs room to write. While there is none, the old handle is kept, and goes on serving reads.
        let probe = self.path.join("probe");
        let room = self.disk.open(&probe, Mode::Create).and_then(|it| it.write_at(&vec![0; ROOM], 0).and(it.sync()));
        room.and(self.disk.remove(&probe))?;
        let mut forest = self.forest.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(Failure::Damage(why)) = forest.take().and_then(|forest| forest.failure.into_inner()) {
            *self.damage.lock().unwrap_or_else(PoisonError::into_inner) = Some(why);
        }
        let purpose = if self.damage().is_some() { Purpose::ServeDamaged } else { Purpose::Serve };
        *forest = Some(Forest::open(&*self.disk, &self.path, purpose)?);
        Ok(())
    }

    /// Puts `successor` in the place of this store, whose files move to the new `discarded`. First `level` must bring the
    /// successor, its second argument, to the state of this one. Nothing else reads or writes from then until the end.
    ///
    /// A crash in between leaves no store at this one's path.
    pub fn replace(
        &self,
        successor: Self,
        discarded: &Path,
        level: impl FnOnce(&Forest, &Forest) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut forest = self.forest.write().unwrap_or_else(PoisonError::into_inner);
        // After a failed write the owner must drop its memory, and the successor would hide that from it.
        let present = forest.as_ref().filter(|forest| forest.failure.get().is_none()).ok_or(Error::Recovering)?;
        successor.with(|successor| level(present, successor))?;
        drop((forest.take(), successor.forest));
        self.disk.rename(&self.path, discarded)?;
        Self::install(&*self.disk, &successor.path, &self.path)?;
        *self.damage.lock().unwrap_or_else(PoisonError::into_inner) = None;
        *forest = Some(Forest::open(&*self.disk, &self.path, Purpose::Serve)?);
        Ok(())
    }
}
