//! A folder into which an extract was unpacked.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil_verify::{FILES, Failure, Files};

/// By the name that a zip file would give it, each file's path and size.
pub struct Folder(BTreeMap<String, (PathBuf, u64)>);

impl Folder {
    pub fn open(top: &Path) -> Result<Self> {
        let (mut files, mut folders, mut seen) = (BTreeMap::new(), vec![(String::new(), top.to_owned())], 0);
        while let Some((prefix, folder)) = folders.pop() {
            for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
                seen += 1;
                ensure!(
                    seen <= FILES,
                    "{} is past the limit of {FILES} files; give the extract's own folder",
                    top.display()
                );
                let entry = entry?;
                let (name, found) = (format!("{prefix}{}", entry.file_name().to_string_lossy()), entry.metadata()?);
                if found.is_dir() {
                    folders.push((name + "/", entry.path()));
                } else {
                    files.insert(name, (entry.path(), found.len()));
                }
            }
        }
        Ok(Self(files))
    }
}

impl Files for Folder {
    fn sizes(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|(name, (_, size))| (name.clone(), *size)).collect()
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, Failure> {
        let (path, _) = self.0.get(name).ok_or(format!("{name} was removed"))?;
        // A link could lead to anything, such as a device that never ends.
        let read = || {
            if fs::symlink_metadata(path)?.is_file() {
                fs::read(path)
            } else {
                Err(io::Error::other("it is no plain file"))
            }
        };
        read().map_err(|why| Failure::Unable(format!("cannot read {}: {why}", path.display())))
    }
}
