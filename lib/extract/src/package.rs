//! The files of an extract, the manifest that lists them, and the seal that proves the manifest.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_tlog::{EventProof, Hash};
use serde::{Deserialize, Serialize};

pub(crate) const FORMAT: &str = "counterfoil/extract/v1";

/// It rises with any change to the HTML or the PDF that is drawn from the same `report.json`.
pub(crate) const LAYOUT_VERSION: u32 = 2;

/// The most that an extract may hold, unpacked.
pub const FILE_BYTES: u64 = 4 << 30;
pub(crate) const MANIFEST_BYTES: u64 = 1 << 20;
pub(crate) const SEAL_BYTES: u64 = 256 << 20;
/// The most proofs that date one goal's events, beside those of its evidence.
pub const DATING_PROOFS: usize = 16;

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const SEAL: &str = "seal.json";
pub(crate) const REPORT_JSON: &str = "report.json";
pub(crate) const REPORT_HTML: &str = "report.html";
pub(crate) const REPORT_PDF: &str = "report.pdf";
pub(crate) const WITNESSED: &str = "witnessed.json";
pub(crate) const HOW_TO_CHECK: &str = "how-to-check.html";

pub(crate) fn evidence_name(goal: usize) -> String {
    format!("evidence-{}.json", goal + 1)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: String,
    pub rules_version: u32,
    pub layout_version: u32,
    /// In the order of their evidence files.
    pub goals: Vec<String>,
    /// Every file but the manifest and the seal.
    pub files: BTreeMap<String, Listed>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub bytes: u64,
    pub sha256: String,
}

impl Listed {
    pub fn of(file: &[u8]) -> Self {
        Self { bytes: file.len() as u64, sha256: Hash::of(&[file]).hex() }
    }
}

/// For each goal, further proofs that date its events.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Witnessed {
    pub goals: Vec<Vec<String>>,
}

/// One goal's part of the seal.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedGoal {
    pub(crate) records: Vec<String>,
    pub(crate) proof: String,
}

impl SealedGoal {
    /// `proof` is that of the issuing event, and `records` are all from the end of the evidence to the end of its head.
    pub fn new<'a>(records: impl Iterator<Item = &'a [u8]>, proof: &EventProof) -> Self {
        Self { records: records.map(|record| BASE64_STANDARD.encode(record)).collect(), proof: proof.to_string() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Seal {
    pub goals: Vec<SealedGoal>,
}

impl Seal {
    /// No hash covers the seal, so it has exactly one spelling.
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }
}
