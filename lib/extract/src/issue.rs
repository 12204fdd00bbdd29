//! Making an extract: writing the evidence and the report.

use std::io::{self, Write};

use counterfoil_proto::{
    event::{Absence, Entry, content::Value},
    ledger::{Finding, Verdict},
};
use counterfoil_record::evidence::{self, Anchors};
use counterfoil_rules::RULES_VERSION;
use counterfoil_tlog::{EventProof, Hash};
use flate2::{Compression, write::DeflateEncoder};
use rawzip::{CompressionMethod, ZipArchiveWriter, time::UtcDateTime};

use crate::{Chosen, Fate, Heading, SealedGoal, draw::draw, package::*, report::Compiler};

/// One goal's evidence, ready for an extract.
pub struct Exhibit {
    evidence: Vec<u8>,
    /// What is broken, going by all its content.
    findings: Vec<Finding>,
    dating: Vec<EventProof>,
}

impl Exhibit {
    /// `entries` are those from which the content was `chosen`, and `dating` are proofs that show when some were witnessed.
    pub fn new(anchors: &Anchors, dating: Vec<EventProof>, entries: Vec<Entry>, chosen: &Chosen) -> io::Result<Self> {
        let mut writer = evidence::Writer::start(Vec::new(), anchors)?;
        for (mut entry, index) in entries.into_iter().zip(0..) {
            for field in entry.content.iter_mut().filter(|field| !matches!(field.value, Some(Value::Absent(_)))) {
                if chosen.fate(index, &field.name) != Some(Fate::Disclosed) {
                    (field.value, field.salt) = (Some(Value::Absent(Absence::Withheld.into())), Default::default());
                }
            }
            writer.entry(&entry)?;
        }
        let mut findings = chosen.judged.whole().findings();
        findings.retain(|finding| finding.verdict() == Verdict::Fail);
        Ok(Self { evidence: writer.finish()?, findings, dating })
    }
}

/// An extract that lacks only its seal.
pub struct Draft {
    /// What the issuing event must commit to.
    pub fingerprint: Hash,
    zip: ZipArchiveWriter<Vec<u8>>,
    time: UtcDateTime,
}

impl Draft {
    /// The report is made from the evidence as `verify` will read it.
    pub fn new(heading: Heading, exhibits: Vec<Exhibit>) -> io::Result<Self> {
        let time = UtcDateTime::from_unix(heading.time.seconds);
        let (mut compiler, mut evidence, mut witnessed) = (Compiler::new(heading), Vec::new(), Witnessed::default());
        for (at, Exhibit { evidence: file, findings, dating }) in exhibits.into_iter().enumerate() {
            let opened = evidence::open(&file[..], None).map_err(io::Error::other)?;
            compiler.add(&opened.anchors, &dating, &opened.entries, findings).map_err(io::Error::other)?;
            witnessed.goals.push(dating.iter().map(EventProof::to_string).collect());
            evidence.push((evidence_name(at), file));
        }
        let report = compiler.finish().map_err(io::Error::other)?;
        let data = [(REPORT_JSON, report.json()?), (WITNESSED, serde_json::to_vec_pretty(&witnessed)?)];
        let files: Vec<_> =
            draw(&report).into_iter().chain(data).map(|(name, file)| (name.to_owned(), file)).chain(evidence).collect();
        if files.iter().map(|(_, file)| file.len() as u64).sum::<u64>() > FILE_BYTES - SEAL_BYTES - MANIFEST_BYTES {
            let why = format!("the extract would be past the limit of {FILE_BYTES} bytes; disclose less content");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        let manifest = serde_json::to_vec_pretty(&Manifest {
            format: FORMAT.into(),
            rules_version: RULES_VERSION,
            layout_version: LAYOUT_VERSION,
            goals: report.goals.iter().map(|facts| facts.goal.clone()).collect(),
            files: files.iter().map(|(name, file)| (name.clone(), Listed::of(file))).collect(),
        })?;
        let mut draft = Self { fingerprint: Hash::of(&[&manifest]), zip: ZipArchiveWriter::new(Vec::new()), time };
        files.iter().try_for_each(|(name, file)| draft.pack(name, file))?;
        draft.pack(MANIFEST, &manifest).map(|()| draft)
    }

    /// The zip file. `goals` are in the order of the exhibits.
    pub fn seal(mut self, goals: Vec<SealedGoal>) -> io::Result<Vec<u8>> {
        self.pack(SEAL, &Seal { goals }.encode()?)?;
        self.zip.finish().map_err(io::Error::other)
    }

    fn pack(&mut self, name: &str, file: &[u8]) -> io::Result<()> {
        let described = self.zip.new_file(name).compression_method(CompressionMethod::DEFLATE).last_modified(self.time);
        let (mut entry, config) = described.start().map_err(io::Error::other)?;
        let mut writer = config.wrap(DeflateEncoder::new(&mut entry, Compression::fast()));
        writer.write_all(file)?;
        let (encoder, descriptor) = writer.finish().map_err(io::Error::other)?;
        encoder.finish()?;
        entry.finish(descriptor).map(drop).map_err(io::Error::other)
    }
}
