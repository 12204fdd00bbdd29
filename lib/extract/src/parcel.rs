//! Finding an extract among the files that arrived. On its way it may have been unpacked, put into a folder or another zip file, and
//! given company by a mail gateway.

use std::collections::BTreeMap;

use crate::{
    FILE_BYTES, Failure, Files, Zip,
    package::{MANIFEST, SEAL},
};

/// So many zip files may lie around an extract's own.
const WRAPPERS: usize = 3;
/// Nothing vouches for a zip file inside another, so all of those together may unpack to only so many times the size of what arrived.
const GROWTH: u64 = 100;

/// The files in which an extract was found.
pub(crate) struct Parcel<'a> {
    files: &'a dyn Files,
    sizes: BTreeMap<String, u64>,
    /// Where its own files lie: empty, or a path that ends in `/`.
    folder: String,
    /// The files beside the zip files around it.
    outside: Vec<String>,
}

/// The file that `path` would replace if it were unpacked on Windows or macOS.
fn place_on_disk(path: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']) {
            _ if part == ".." => drop(parts.pop()),
            "" => (),
            name => parts.push(name.to_uppercase()),
        }
    }
    parts
}

impl Parcel<'_> {
    /// The extract's file `name`. Nothing is unpacked if it says that it has more than `most` bytes.
    pub fn read(&self, name: &str, most: u64) -> Result<Vec<u8>, Failure> {
        let path = format!("{}{name}", self.folder);
        match self.sizes.get(&path) {
            None => Err(format!("{name:.256} was removed").into()),
            Some(size) if *size > most => Err(format!("{name:.256} was changed: it has more than {most} bytes").into()),
            Some(_) => self.files.read(&path),
        }
    }

    /// The names of all that came with the extract's `own` files. None may be able to take the place of one of those.
    pub fn others<'n>(&self, own: impl Iterator<Item = &'n str>) -> Result<Vec<String>, Failure> {
        let own =
            BTreeMap::from_iter(own.map(|name| format!("{}{name}", self.folder)).map(|it| (place_on_disk(&it), it)));
        let mut others = self.outside.clone();
        for path in self.sizes.keys() {
            match own.get(&place_on_disk(path)) {
                None => others.push(path.clone()),
                Some(own) if own == path => (),
                Some(own) => return Err(format!("{path:.256} was added, and would be unpacked over {own:.256}").into()),
            }
        }
        Ok(others)
    }
}

/// The folders among `paths` that have both a manifest and a seal, or else those that have either.
fn folders<'a>(paths: impl Iterator<Item = &'a String>) -> [Vec<&'a str>; 2] {
    let mut found = BTreeMap::<&str, usize>::new();
    for path in paths {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        if [MANIFEST, SEAL].contains(&name) {
            *found.entry(folder).or_default() += 1;
        }
    }
    [2, 1].map(|wanted| found.iter().filter(|(_, has)| **has == wanted).map(|(folder, _)| *folder).collect())
}

fn several() -> Failure {
    Failure::Unable("it holds several extracts. Unpack it, and check each by itself".into())
}

/// Gives `read` the one extract in `files`.
pub(crate) fn find<T>(files: &dyn Files, read: &dyn Fn(&Parcel<'_>) -> Result<T, Failure>) -> Result<T, Failure> {
    let mut room = files.bytes().saturating_mul(GROWTH).min(FILE_BYTES);
    let none = || format!("it holds no extract: {MANIFEST} and {SEAL} are not there").into();
    search(files, Vec::new(), WRAPPERS, &mut room, read).unwrap_or_else(|| Err(none()))
}

/// `None` if there is no sign of an extract.
fn search<T>(
    files: &dyn Files,
    outside: Vec<String>,
    depth: usize,
    room: &mut u64,
    read: &dyn Fn(&Parcel<'_>) -> Result<T, Failure>,
) -> Option<Result<T, Failure>> {
    let sizes = files.sizes();
    let [whole, partial] = folders(sizes.keys());
    let within =
        |folder: &str| read(&Parcel { files, sizes: sizes.clone(), folder: folder.into(), outside: outside.clone() });
    match whole[..] {
        [] => (),
        [folder] => return Some(within(folder)),
        _ => return Some(Err(several())),
    }
    let (mut found, mut unopened) = (Vec::new(), None);
    // macOS keeps a file's attributes in another, whose name begins with `._`.
    let is_zip = |path: &str| path.to_lowercase().ends_with(".zip") && !format!("/{path}").contains("/._");
    for (path, size) in sizes.iter().filter(|(path, _)| depth > 0 && is_zip(path)) {
        let Some(left) = room.checked_sub(*size) else {
            return Some(Err(Failure::Unable(format!(
                "{path:.256} is too large to unpack unseen. Unpack it, and check that"
            ))));
        };
        *room = left;
        let beside = outside.iter().chain(sizes.keys().filter(|other| *other != path)).cloned().collect();
        match files.read(path).and_then(|zip| Ok(search(&Zip::open(&zip)?, beside, depth - 1, room, read))) {
            Ok(extract) => found.extend(extract),
            Err(why) => unopened = unopened.or(Some(why)),
        }
    }
    match found.len() {
        0 => unopened.map(Err).or_else(|| partial.first().map(|folder| within(folder))),
        1 => found.pop(),
        _ => Some(Err(several())),
    }
}
