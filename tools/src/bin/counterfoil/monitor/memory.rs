//! The monitor's directory: `format` and `origin`; `PARTY.checkpoint`, the latest good one; `PARTY.behind`, since when a witness has owed a
//! size; `alarm-*`, each alarm with its push; and `problem-*`, what proves another problem.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use counterfoil_tlog::{Hash, SignedCheckpoint};
use counterfoil_verify::alarm::Alarm;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT: &str = "counterfoil-monitor 1";

pub struct Memory(PathBuf);

/// A witness has not been seen at `size` although that has existed `since`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Behind {
    pub size: u64,
    pub since: Timestamp,
}

fn alarm_name(listed: &Value) -> String {
    format!("alarm-{:.12}.json", Hash::of(&[listed.to_string().as_bytes()]).hex())
}

impl Memory {
    pub fn open(path: &Path, origin: &str) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        let memory = Self(path.to_owned());
        if let Some(format) = memory.read("format", |text| Ok(text.trim().to_owned()))? {
            ensure!(
                format == FORMAT,
                "{} has the format {format:?}, and this counterfoil reads {FORMAT}; use a newer release",
                path.display()
            );
        }
        let known = memory.read("origin", |text| Ok(text.to_owned()))?;
        ensure!(
            known.as_deref().is_none_or(|known| known == origin),
            "{} is about another ledger; give each its own --state",
            path.display()
        );
        memory.write("format", &format!("{FORMAT}\n")).and(memory.write("origin", origin))?;
        Ok(memory)
    }

    pub fn checkpoint(&self, stem: &str) -> Result<Option<SignedCheckpoint>> {
        self.read(&format!("{stem}.checkpoint"), |text| Ok(text.parse()?))
    }

    pub fn set_checkpoint(&self, stem: &str, signed: &SignedCheckpoint) -> Result<()> {
        self.write(&format!("{stem}.checkpoint"), &signed.to_string()).map(drop)
    }

    pub fn behind(&self, stem: &str) -> Result<Option<Behind>> {
        Ok(self.read(&format!("{stem}.behind"), |text| Ok(serde_json::from_str(text)?))?.flatten())
    }

    pub fn set_behind(&self, stem: &str, behind: Option<Behind>) -> Result<()> {
        self.write(&format!("{stem}.behind"), &serde_json::to_string(&behind)?).map(drop)
    }

    /// Keeps `text` for good.
    pub fn keep_evidence(&self, text: &str) -> Result<PathBuf> {
        self.write(&format!("problem-{:.12}", Hash::of(&[text.as_bytes()]).hex()), text)
    }

    /// The alarm that a witness has `listed`, if it has been kept, and its file.
    pub fn alarm(&self, listed: &Value) -> Result<Option<(Alarm, PathBuf)>> {
        let name = alarm_name(listed);
        self.read(&name, |text| Ok((serde_json::from_str(text)?, self.0.join(&name))))
    }

    pub fn keep_alarm(&self, listed: &Value, alarm: &Alarm) -> Result<PathBuf> {
        self.write(&alarm_name(listed), &serde_json::to_string(alarm)?)
    }

    fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text
                .map_err(Into::into)
                .and_then(|text| parse(&text))
                .map(Some)
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let (mut draft, path) = (tempfile::NamedTempFile::new_in(&self.0)?, self.0.join(name));
        draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all())?;
        draft.persist(&path)?;
        fs::File::open(&self.0)?.sync_all()?;
        Ok(path)
    }
}
