//! Telling the files that can be verified apart.

use std::io::Read;

use counterfoil_tlog::{Acknowledgement, EventProof, Note};
use serde::Deserialize;

use crate::{Failure, Zip};

/// What a file claims to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The proof of one event. Anything that is none of the others is taken for this.
    Proof,
    /// A goal's evidence.
    Export,
    /// A zip file.
    Extract,
    /// A witness's alarm.
    Alarm,
    /// A client's file of signed acknowledgements.
    Acknowledgements,
    /// The proof that a ledger has not kept one.
    BrokenPromise,
}

impl Kind {
    /// So many of a file's first bytes tell its kind.
    pub const START_BYTES: usize = 4096;

    /// The kind of the file that begins with `start`.
    pub fn of(start: &[u8]) -> Result<Self, Failure> {
        let part = || {
            Failure::Unable(
                "one file of an extract cannot be verified by itself; give the zip file or its folder".into(),
            )
        };
        if start.starts_with(b"%PDF") || start.starts_with(b"<!DOCTYPE html>") {
            return Err(part());
        }
        if start.starts_with(b"PK") {
            return Ok(Self::Extract);
        }
        let mut text = Vec::new();
        drop(counterfoil_text::decode(&start[..start.len().min(Self::START_BYTES)]).read_to_end(&mut text));
        let Some(object) = text.trim_ascii_start().strip_prefix(b"{") else { return Ok(Self::Proof) };
        let object = Vec::from_iter(object.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        let begins = |starts: &[&str]| starts.iter().any(|start| object.starts_with(start.as_bytes()));
        if begins(&["\"incident\"", "\"goals\"", "\"format\":\"counterfoil/extract/"]) {
            return Err(part());
        }
        if begins(&["\"format\":\"counterfoil/acknowledgement/"]) {
            return Ok(Self::Acknowledgements);
        }
        if begins(&["\"format\":\"counterfoil/broken-promise/", "\"broken\""]) {
            return Ok(Self::BrokenPromise);
        }
        // The witness writes the first of these keys first, and a program that sorts keys the second.
        Ok(if begins(&["\"id\"", "\"checkpoint\""]) { Self::Alarm } else { Self::Export })
    }
}

/// The name of the ledger from which `file` claims to come. Nothing is verified.
pub fn claimed_origin(file: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        origin: Option<String>,
        last_proof: Option<String>,
        note: Option<String>,
    }
    let of_proof = |text: &str| Some(text.parse::<EventProof>().ok()?.checkpoint.claim().origin.clone());
    match Kind::of(file).ok()? {
        Kind::Proof => of_proof(str::from_utf8(file).ok()?),
        Kind::Extract => counterfoil_extract::claimed_origin(&Zip::open(file).ok()?),
        Kind::Export | Kind::Alarm | Kind::Acknowledgements | Kind::BrokenPromise => {
            let mut values = serde_json::Deserializer::from_reader(counterfoil_text::decode(file)).into_iter();
            let named: Named = values.next()?.ok()?;
            let of_note = |note: String| Some(note.parse::<Note>().ok()?.text.parse::<Acknowledgement>().ok()?.origin);
            named.origin.or_else(|| of_proof(&named.last_proof?)).or_else(|| of_note(named.note?))
        }
    }
}
