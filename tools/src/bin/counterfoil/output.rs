//! Writing to the terminal and to files.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use counterfoil_proto::{Timestamp, event::Money};
pub use counterfoil_record::text::{count, plain, word};
pub use counterfoil_verify::report::time;
use serde::Serialize;
use tempfile::TempPath;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

/// Rows of anybody's text, in columns. One cell that is very wide does not widen its column.
pub fn table<const N: usize>(
    out: &mut impl Write,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<[String; N]> =
        [head.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(|cell| plain(&cell)))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= 80).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())
    })
}

/// A message's time, to the second.
pub fn moment(at: Option<Timestamp>) -> String {
    time(at.unwrap_or_default().seconds.unsigned_abs())
}

/// Amounts in several currencies, or a dash for none.
pub fn money(amounts: &[Money]) -> String {
    if amounts.is_empty() { "-".into() } else { amounts.iter().map(Money::to_string).collect::<Vec<_>>().join(" + ") }
}

pub fn stdout() -> impl Write {
    BufWriter::new(io::stdout().lock())
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// A file that appears whole or not at all, or else standard output.
pub struct Destination {
    pub out: Box<dyn Write>,
    draft: Option<(TempPath, PathBuf)>,
}

impl Destination {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != "-") else {
            return Ok(Self { out: Box::new(stdout()), draft: None });
        };
        let open = || {
            // A pipe, a device or a link is written through, and not replaced.
            if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
                return Ok(Self { out: Box::new(File::create(path)?), draft: None });
            }
            let (file, draft) = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?.into_parts();
            Ok::<_, io::Error>(Self { out: Box::new(file), draft: Some((draft, path.to_owned())) })
        };
        open()
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(mut self) -> Result<()> {
        self.out.flush()?;
        Ok(self.draft.map_or(Ok(()), |(draft, path)| draft.persist(path))?)
    }
}
