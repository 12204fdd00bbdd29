//! Reading seeds from the repository's own files.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;

fn list(path: PathBuf, found: &mut Vec<PathBuf>) {
    match fs::read_dir(&path) {
        Ok(entries) => entries.for_each(|entry| list(entry.expect("the folder can be listed").path(), found)),
        Err(_) => found.push(path),
    }
}

fn unpacked(path: &Path) -> Vec<u8> {
    let (file, mut bytes) = (fs::read(path).expect("the seed can be read"), Vec::new());
    if path.extension().is_none_or(|extension| extension != "gz") {
        return file;
    }
    GzDecoder::new(&file[..]).read_to_end(&mut bytes).expect("the seed is gzip");
    bytes
}

/// Each file at or under `places` whose path has one of these `endings`, in the order of their paths.
pub fn files(places: &[&str], endings: &[&str]) -> Vec<Vec<u8>> {
    let (root, mut paths) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), Vec::new());
    places.iter().for_each(|place| list(root.join(place), &mut paths));
    paths.retain(|path| endings.iter().any(|ending| path.to_string_lossy().ends_with(ending)));
    paths.sort();
    paths.iter().map(|path| unpacked(path)).collect()
}

/// Each line of those files.
pub fn lines(places: &[&str], endings: &[&str]) -> Vec<Vec<u8>> {
    let files = files(places, endings);
    let lines = files.iter().flat_map(|file| file.split(|byte| *byte == b'\n'));
    lines.filter(|line| !line.is_empty()).map(Vec::from).collect()
}

/// Roughly the strings in the Rust tests at `place`, from the first quote of each line to its last.
pub fn literals(place: &str) -> Vec<String> {
    let literal = |line: Vec<u8>| {
        let line = String::from_utf8(line).ok()?;
        let (before, inside) = line.rsplit_once('"')?.0.split_once('"')?;
        let unescaped = serde_json::from_str(&format!("\"{inside}\"")).ok().filter(|_| !before.ends_with(['r', '#']));
        Some(unescaped.unwrap_or_else(|| inside.to_owned()))
    };
    lines(&[place], &[".rs"]).into_iter().filter_map(literal).collect()
}
