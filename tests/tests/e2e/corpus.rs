//! Keeping every file that a test gives to `verify`, with its keys, so that the verifier's page can be held against the same.

use std::{fs, path::Path};

use counterfoil_tlog::Hash;
use counterfoil_verify::Kind;

/// If `line` verifies a file in `directory`, keeps that as `HASH.file` beside `HASH.policy` and `HASH.producers`.
pub fn keep(directory: &Path, line: &str) {
    let words = Vec::from_iter(line.split(' '));
    let ["verify", file, ..] = words[..] else { return };
    let option = |name: &str| words.iter().skip_while(|word| **word != name).nth(1).copied();
    // Some tests give a device that never ends.
    let read = |name: &str| Some(directory.join(name)).filter(|path| path.is_file()).and_then(|it| fs::read(it).ok());
    let (Some(file), Some(policy)) = (read(file), read(option("--policy").unwrap_or("policy"))) else { return };
    let corpus = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verified");
    // The page takes no keys for none, and passes over the keys where a file has no events.
    let has_events = matches!(Kind::of(&file), Ok(Kind::Export | Kind::Extract));
    let producers =
        option("--producers").and_then(read).filter(|keys| has_events && keys.is_ascii() && !keys.is_empty());
    let name = corpus.join(Hash::of(&[&file, &policy, producers.as_deref().unwrap_or_default()]).hex());
    fs::create_dir_all(corpus).unwrap();
    producers.into_iter().for_each(|keys| fs::write(name.with_extension("producers"), keys).unwrap());
    fs::write(name.with_extension("policy"), policy).and(fs::write(name.with_extension("file"), file)).unwrap();
}
