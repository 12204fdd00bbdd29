//! Reading a zip file.

use std::{collections::BTreeMap, io::Read};

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveEntryWayfinder, ZipFileHeaderRecord, ZipSliceArchive};

use crate::files::{FILES, Failure, Files};

/// The most that may follow a file's data, which is too little for another file.
const DESCRIPTOR_BYTES: u64 = 24;
/// Info-ZIP's extra field with a file's name in UTF-8, which follows a version and a checksum.
const UNICODE_PATH: u16 = 0x7075;
const BEFORE_UNICODE_PATH: usize = 5;

struct Zipped {
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    is_encrypted: bool,
}

/// A zip file in memory.
pub struct Zip<'a> {
    zip: ZipSliceArchive<&'a [u8]>,
    files: BTreeMap<String, Zipped>,
}

/// The name under which most programs would unpack `entry`.
fn name_of(entry: &ZipFileHeaderRecord<'_>) -> String {
    let unicode = entry.extra_fields().find(|(id, _)| id.as_u16() == UNICODE_PATH);
    let (path, unicode) = (entry.file_path(), unicode.and_then(|(_, field)| field.get(BEFORE_UNICODE_PATH..)));
    // An extract's own names are ASCII, and so are spelt the same in both.
    let name = String::from_utf8_lossy(unicode.filter(|_| !path.as_ref().is_ascii()).unwrap_or(path.as_ref()));
    name.replace('\\', "/")
}

fn has_one_name(entry: &ZipFileHeaderRecord<'_>, local: &[u8]) -> bool {
    let path = entry.file_path();
    let mut unicode = entry.extra_fields().filter(|(id, _)| id.as_u16() == UNICODE_PATH);
    let agrees = |field: &[u8]| !local.is_ascii() || field.get(BEFORE_UNICODE_PATH..) == Some(local);
    local == path.as_ref() && unicode.all(|(_, field)| agrees(field))
}

impl<'a> Zip<'a> {
    /// Reads its list of files.
    pub fn open(bytes: &'a [u8]) -> Result<Self, String> {
        let broken = |why: rawzip::Error| format!("it is not a whole zip file: {why}; get it again");
        let (zip, mut files) = (ZipArchive::from_slice(bytes).map_err(broken)?, BTreeMap::new());
        let (mut entries, mut spans) = (zip.entries(), vec![(zip.directory_offset(), zip.end_offset())]);
        while let Some(entry) = entries.next_entry().map_err(broken)? {
            if spans.len() > FILES {
                return Err(format!("it is past the limit of {FILES} files"));
            }
            let (name, local) = (name_of(&entry), zip.get_entry(entry.wayfinder()).map_err(broken)?);
            if !has_one_name(&entry, local.local_header().file_path().as_ref()) {
                return Err(format!("{name:.256} has a second name"));
            }
            spans.push((entry.local_header_offset(), local.compressed_data_range().1));
            let (place, method) = (entry.wayfinder(), entry.compression_method());
            let zipped = Zipped { place, method, is_encrypted: entry.flags().is_encrypted() };
            let is_folder = name.ends_with('/') && place.uncompressed_size_hint() == 0;
            if !is_folder && files.insert(name.clone(), zipped).is_some() {
                return Err(format!("a second file named {name:.256} was added"));
            }
        }
        // Some programs unpack from the front, and would find a file there that the zip's directory does not list.
        spans.extend([(0, 0), (bytes.len() as u64, bytes.len() as u64)]);
        spans.sort_unstable();
        if spans.windows(2).any(|pair| pair[1].0.checked_sub(pair[0].1).is_none_or(|gap| gap > DESCRIPTOR_BYTES)) {
            return Err("something was added before, between or after its files".into());
        }
        Ok(Self { zip, files })
    }
}

impl Files for Zip<'_> {
    fn sizes(&self) -> BTreeMap<String, u64> {
        self.files.iter().map(|(name, zipped)| (name.clone(), zipped.place.uncompressed_size_hint())).collect()
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, Failure> {
        let Zipped { place, method, is_encrypted } = self.files.get(name).ok_or(format!("{name} was removed"))?;
        let closed =
            |why: &str| Failure::Unable(format!("{name:.256} {why}. Unpack the zip file, and check the folder"));
        if *is_encrypted {
            return Err(closed("is protected by a password, which says nothing of whether it is genuine"));
        }
        let damaged = |why: &dyn std::fmt::Display| format!("{name:.256} is damaged: {why}");
        let entry = self.zip.get_entry(*place).map_err(|why| damaged(&why))?;
        let unpacked: Box<dyn Read> = match *method {
            CompressionMethod::STORE => Box::new(entry.data()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.data())),
            _ => return Err(closed("was packed again, by a method other than deflate")),
        };
        let (mut file, limited) = (Vec::new(), unpacked.take(place.uncompressed_size_hint() + 1));
        entry.verifying_reader(limited).read_to_end(&mut file).map_err(|why| damaged(&why))?;
        Ok(file)
    }

    fn bytes(&self) -> u64 {
        self.zip.get_ref().len() as u64
    }
}
