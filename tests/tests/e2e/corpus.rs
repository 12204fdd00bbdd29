//! Keeping every file that a test gives to `verify`, with its policy, so that the verifier's page can be held against the same.

use std::{fs, path::Path};

use counterfoil_tlog::Hash;

/// If `line` verifies a file in `directory`, keeps that as `HASH.file` beside `HASH.policy`.
pub fn keep(directory: &Path, line: &str) {
    let words = Vec::from_iter(line.split(' '));
    let ["verify", file, ..] = words[..] else { return };
    let policy = words.iter().skip_while(|word| **word != "--policy").nth(1).unwrap_or(&"policy");
    // Some tests give a device that never ends.
    let read = |name: &str| Some(directory.join(name)).filter(|path| path.is_file()).and_then(|it| fs::read(it).ok());
    let (Some(file), Some(policy)) = (read(file), read(policy)) else { return };
    let corpus = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verified");
    let name = corpus.join(Hash::of(&[&file, &policy]).hex());
    fs::create_dir_all(corpus).unwrap();
    fs::write(name.with_extension("policy"), policy).and(fs::write(name.with_extension("file"), file)).unwrap();
}
