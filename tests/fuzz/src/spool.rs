//! The files that a client leaves in its spool.

use std::{collections::BTreeSet, fs};

use crate::seeds;

const HEADER: &[u8] = b"{\"spool\":1,\"client\":\"python\",\"ledger\":\"http://a\",\"credential\":\"\",\"key\":\"\"}\n";

pub fn seeds() -> Vec<Vec<u8>> {
    Vec::from_iter(
        seeds::files(&["examples/invoice.jsonl", "examples/pipeline"], &[".jsonl"])
            .iter()
            .map(|it| [HEADER, it].concat()),
    )
}

/// Blanking the answered events of a file leaves exactly the refused ones, and whatever could not be read.
pub fn file(input: &[u8]) {
    let folder = tempfile::tempdir().expect("a folder can be made");
    fs::write(folder.path().join("sender-1-writer.jsonl"), input).expect("the file can be written");
    let file = counterfoil::spool::files(folder.path()).expect("the folder can be listed").remove(0);
    let Ok(Some(mut before)) = file.read() else { return };
    let refused = BTreeSet::from_iter(before.events.iter().step_by(2).map(|event| event.id.clone()));
    file.keep(before.length, &refused).expect("the file can be changed");
    let after = file.read().expect("it could be read before").expect("it is still there");
    before.events.retain(|event| refused.contains(&event.id));
    assert_eq!(format!("{before:?}"), format!("{after:?}"));
}
