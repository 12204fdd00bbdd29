//! An upgrade from version 1 in the middle of a storm. The ledgers have packed nothing until then. Their directories and their
//! bucket are given the layout that version 1 would have left, and they start again.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use counterfoil_tlog::{Hash, Note, SignerKey};
use memchr::memmem;

use crate::{disk::Inode, host::DIRECTORY, lock, world::World};

/// An object's note, and its body.
fn split(object: &[u8]) -> Result<(Note, &[u8])> {
    let end = memmem::find_iter(object, b"\n\n").nth(1).context("an object has no note")?;
    Ok((str::from_utf8(&object[..=end])?.parse()?, &object[end + 2..]))
}

fn signed_as_version_1(key: &SignerKey, name: &str, body: &[u8]) -> Bytes {
    let text = format!("counterfoil-bucket 1\norigin {}\n{name}\n{}\n", key.verifier().name(), Hash::of(&[body]));
    let note = Note { signatures: vec![key.sign(&text)], text };
    [format!("{note}\n").as_bytes(), body].concat().into()
}

/// The objects that version 1 has in place of this one.
fn in_version_1(key: &SignerKey, name: &str, object: &Bytes) -> Result<Vec<(String, Bytes)>> {
    let own = |body: &[u8]| (name.to_owned(), signed_as_version_1(key, name, body));
    Ok(match name.split_once('/') {
        // A commit's content is an object of its own.
        Some(("commits", _)) => {
            let (rest, length) = object.split_last_chunk().context("a commit is cut short")?;
            let (commit, blob) = rest.split_at(rest.len() - u64::from_be_bytes(*length) as usize);
            let mut objects = vec![own(split(commit)?.1)];
            if !blob.is_empty() {
                let name = split(blob)?.0.text.lines().nth(2).context("a blob has no name")?.to_owned();
                objects.push((name, object.slice_ref(blob)));
            }
            objects
        }
        // A part is named by its hash alone.
        Some(("parts", part)) => vec![(format!("parts/{}", without_number(part)), object.clone())],
        Some(("snapshots", _)) => {
            let words = str::from_utf8(split(object)?.1)?.split_inclusive([' ', '\n']);
            vec![own(String::from_iter(words.map(without_number)).as_bytes())]
        }
        _ => vec![(name.to_owned(), object.clone())],
    })
}

fn without_number(part: &str) -> &str {
    part.split_once('-').map_or(part, |(_, hash)| hash)
}

pub fn upgrade(world: &World) -> Result<()> {
    world.oracle.struck("all ledgers", "upgrade from version 1");
    let format = Path::new(DIRECTORY).join("format");
    for host in world.ledgers() {
        host.kill();
        if host.volume.files().iter().any(|(path, _)| *path == format) {
            host.volume.set_file(&format, Some(Arc::new(Inode::from(&b"counterfoil-ledger 1\n"[..]))));
        }
    }
    let Some(mut bucket) = world.bucket.as_ref().map(lock) else { return Ok(()) };
    let mut objects = BTreeMap::new();
    for (name, (object, write)) in &bucket.objects {
        // With other bytes it has another version, so no write that is on its way replaces it.
        let converted = in_version_1(&world.keys().private, name, object)?;
        objects.extend(
            converted.into_iter().map(|(name, it)| (name, (it.clone(), if it == object { *write } else { 0 }))),
        );
    }
    bucket.objects = objects;
    Ok(())
}
