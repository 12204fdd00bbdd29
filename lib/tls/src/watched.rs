//! A value that is read from files, and read again when they change.

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use crate::Error;

/// For each file that is there, its inode, its size and when it was changed.
type Marks = Vec<Option<(u64, u64, i64, i64)>>;

/// The latest value that could be read.
pub struct Watched<T> {
    paths: Vec<PathBuf>,
    read: Box<dyn Fn() -> Result<T, String> + Send + Sync>,
    latest: Mutex<(Marks, Arc<T>)>,
}

fn marks(paths: &[PathBuf]) -> Marks {
    paths.iter().map(|path| path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))).collect()
}

impl<T> Watched<T> {
    /// Calls `read` now, and again whenever one of `paths` has changed.
    pub fn new(
        paths: Vec<PathBuf>,
        read: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let latest = Mutex::new((marks(&paths), Arc::new(read().map_err(Error)?)));
        Ok(Self { paths, read: Box::new(read), latest })
    }

    /// A certificate and its key are replaced one after the other, so while the files make no sense the last value stands.
    pub fn get(&self) -> Arc<T> {
        let now = marks(&self.paths);
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.0 != now {
            latest.0 = now;
            match (self.read)() {
                Ok(value) => latest.1 = Arc::new(value),
                Err(why) => tracing::warn!("what was read before stays in use: {why}"),
            }
        }
        latest.1.clone()
    }
}

impl<T> std::fmt::Debug for Watched<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Watched").field(&self.paths).finish()
    }
}
