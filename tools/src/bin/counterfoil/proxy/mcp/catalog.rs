//! The definitions that the server has given of its tools. A model takes those as instructions, so a change to one is recorded.

use std::{
    collections::BTreeMap,
    io::Write,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use counterfoil_tlog::Hash;
use lru::LruCache;
use serde_json::{Value, value::RawValue};
use tempfile::NamedTempFile;

use crate::proxy::{TREE, warn};

const TOOLS: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");
/// Of a longer definition only the digest is kept.
const DEFINITION_BYTES: usize = 16 << 10;

pub struct Catalog {
    known: LruCache<String, String>,
    /// Where they are kept between runs.
    file: Option<PathBuf>,
}

pub struct Change {
    pub tool: String,
    pub before: String,
    pub after: String,
}

/// A text that is the same however the `definition` is spelled. No model reads `_meta`, which may differ each time.
fn normal(definition: &RawValue) -> String {
    let tree = TREE.check(definition.get()).ok().and_then(|()| serde_json::from_str::<Value>(definition.get()).ok());
    let Some(mut tree) = tree else { return definition.get().to_owned() };
    tree.as_object_mut().map(|members| members.remove("_meta"));
    tree.sort_all_objects();
    tree.to_string()
}

impl Catalog {
    pub fn open(file: Option<PathBuf>) -> Result<Self> {
        let mut catalog = Self { known: LruCache::new(TOOLS), file: file.clone() };
        let Some(path) = file else { return Ok(catalog) };
        let mut read = || {
            if !path.try_exists()? {
                return catalog.save(&path);
            }
            let known: BTreeMap<String, String> = serde_json::from_slice(&std::fs::read(&path)?)?;
            known.into_iter().for_each(|(tool, definition)| drop(catalog.known.put(tool, definition)));
            Ok(())
        };
        read().with_context(|| format!("cannot keep the known tools in {}", path.display()))?;
        Ok(catalog)
    }

    /// Takes note of one page of the list.
    pub fn changes(&mut self, tools: &[(Option<String>, &RawValue)]) -> Vec<Change> {
        let (mut changes, mut is_stale) = (Vec::new(), false);
        for (tool, definition) in tools.iter().filter_map(|(name, definition)| Some((name.as_ref()?, definition))) {
            let after = normal(definition);
            let is_short = after.len() <= DEFINITION_BYTES;
            let kept =
                if is_short { after.clone() } else { format!("SHA-256 {}", Hash::of(&[after.as_bytes()]).hex()) };
            if self.known.get(tool) != Some(&kept) {
                is_stale = true;
                changes.extend(self.known.put(tool.clone(), kept).map(|before| Change {
                    tool: tool.clone(),
                    before,
                    after,
                }));
            }
        }
        if let Some(path) = self.file.as_ref().filter(|_| is_stale)
            && let Err(why) = self.save(path)
        {
            warn(format_args!("cannot keep the known tools in {}: {why:#}", path.display()));
        }
        changes
    }

    fn save(&self, path: &Path) -> Result<()> {
        let mut file = NamedTempFile::new_in(std::path::absolute(path)?.parent().context("it is no file")?)?;
        file.write_all(&serde_json::to_vec_pretty(&BTreeMap::from_iter(&self.known))?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
