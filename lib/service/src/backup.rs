//! Copying a data directory, whether or not it is being served.
//!
//! A running service listens on a socket inside its directory, so only those who may read the directory can ask. It
//! answers by linking a consistent state of its stores, each with its watermark, into `snapshot`, and keeps that until the asker hangs up. All its
//! other files are replaced whole or only appended to, so a later copy of them has everything that the snapshot needs. A
//! service that overwrites a file waits while it [`is_being_copied`].

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader},
    os::unix::{fs::DirBuilderExt, net::UnixStream},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::{Error, local_disk};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixListener,
};

use crate::{Directory, Format, directory::SNAPSHOT};

/// Marks a directory that may have forgotten what its service signed.
pub const RESTORED: &str = "restored";
/// A folder for work under way, which no backup takes.
pub const SCRATCH: &str = "scratch";
/// A folder with when each witness was last asked. It changes while it would be copied, and a copy would be out of date.
pub const PACE: &str = "pace";
const SOCKET: &str = "socket";

/// Whether a backup of the served `directory` is under way.
pub fn is_being_copied(directory: &Directory) -> bool {
    directory.has(SNAPSHOT)
}

/// Answers [`backup`] from now on. `snapshot` puts each store, under its own name, into the directory that it is given.
pub fn offer_backups(directory: &Directory, snapshot: impl Fn(&Path) -> Result<(), Error> + Send + Sync + 'static) {
    let (socket, place, snapshot) = (directory.join(SOCKET), directory.join(SNAPSHOT), Arc::new(snapshot));
    // Left over from a process that was killed.
    drop(fs::remove_file(&socket));
    let listener = match UnixListener::bind(&socket) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::warn!("`backup` will work only while this is stopped: {}: {error}", socket.display());
        }
    };
    tokio::spawn(async move {
        loop {
            let Ok((mut asker, _)) = listener.accept().await else {
                // Out of file descriptors, most likely, which passes.
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (into, snapshot) = (place.clone(), snapshot.clone());
            let made = tokio::task::spawn_blocking(move || {
                fs::create_dir(&into).map_err(Error::from).and_then(|()| snapshot(&into))
            });
            let answer = made.await.map_or_else(
                |error| error.to_string(),
                |made| made.map_or_else(|error| error.to_string(), |()| "ok".into()),
            );
            drop(asker.write_all(format!("{answer}\n").as_bytes()).await);
            drop(asker.read_u8().await);
            drop(fs::remove_dir_all(&place));
        }
    });
}

/// Copies the directory at `path` to the new directory `copy`, which can then be served in its place.
pub fn backup(path: &Path, format: Format, copy: &Path) -> Result<()> {
    let disk = local_disk();
    // The copy of an earlier release's directory can still be served by that release.
    let format = format.check(&*disk, path)?;
    let around =
        std::path::absolute(copy)?.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()).unwrap_or_default();
    ensure!(!around.starts_with(path.canonicalize()?), "a backup cannot lie inside the directory that it copies");
    let (mut sources, mut _held) = (vec![path.to_owned()], None);
    let service = UnixStream::connect(path.join(SOCKET));
    match &service {
        Ok(service) => {
            let answer = BufReader::new(service).lines().next().context("the service stopped")??;
            ensure!(answer == "ok", "the service could not make a snapshot: {answer}");
            sources.insert(0, path.join(SNAPSHOT));
        }
        Err(why) => {
            _held = Some(
                Directory::open(&disk, path, format)
                    .with_context(|| format!("no service answers on the directory's socket ({why})"))?,
            )
        }
    }
    let keys = Directory::keys(&*disk, path, format)?;
    Directory::create(&disk, copy, format, &keys, |target| {
        for entry in sources.iter().map(fs::read_dir).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let is_skipped =
                ["format", "lost+found", SOCKET, SNAPSHOT, SCRATCH, PACE].iter().any(|skipped| name == *skipped);
            if !is_skipped && !copy.join(&name).exists() {
                copy_tree(&entry, &copy.join(&name)).with_context(|| format!("cannot copy {}", entry.display()))?;
            }
        }
        // The snapshot is removed when its service starts again, so it was whole only if the service is still there.
        if let Ok(service) = &service {
            service.set_nonblocking(true)?;
            let is_there =
                BufReader::new(service).fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            ensure!(is_there, "the service stopped during the backup; remove {} and try again", copy.display());
        }
        Ok(target.write(RESTORED, "")?)
    })
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return match fs::copy(from, to) {
            // A service removes only what the snapshot does not need, such as a file of its cache.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !from.exists() => Ok(()),
            copied => copied.and_then(|_| File::open(to)?.sync_all()),
        };
    }
    DirBuilder::new().mode(0o700).create(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy_tree(&from.join(&name), &to.join(&name))?;
    }
    File::open(to)?.sync_all()
}
