//! Any file that is given to `verify`, and the files of an extract. What verifies must say what the pinned file says.

use std::{collections::BTreeMap, sync::LazyLock};

use counterfoil_proto::Timestamp;
use counterfoil_tlog::Policy;
use counterfoil_verify::{Export, Extract, Failure, Files, Kind, Zip, claimed_origin, proof};

const PROOF: &[u8] = include_bytes!("../../pinned/v1/payment.tlog-proof");
const EXPORT: &[u8] = include_bytes!("../../pinned/v1/goal.json");
const EXTRACT: &[u8] = include_bytes!("../../pinned/v1/extract.zip");

static POLICY: LazyLock<Policy> = LazyLock::new(|| include_str!("../../pinned/v1/policy").parse().expect("a policy"));
static GENUINE: LazyLock<[String; 3]> =
    LazyLock::new(|| [PROOF, EXPORT, EXTRACT].map(|it| proven(it).expect("proven")));
static UNPACKED: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let zip = Zip::open(EXTRACT).expect("a zip file");
    zip.sizes().into_keys().map(|name| (name.clone(), zip.read(&name).expect("a file"))).collect()
});

fn proven_by_extract(files: &dyn Files) -> Result<String, Failure> {
    let json = Extract::verify(files, &POLICY, false)?.report().json;
    Ok(format!("{} {} {}", json["fingerprint"], json["proven_findings"], json["stated_findings"]))
}

/// What `file` proves, without what a holder may leave out or add.
fn proven(file: &[u8]) -> Result<String, Failure> {
    match Kind::of(file)? {
        Kind::Proof => proof(file, &POLICY).map(|it| format!("{:?}", (it.head, it.index, it.leaf))),
        Kind::Export => {
            let mut export = Export::open(file, &POLICY)?;
            export.judge(Timestamp::default());
            Ok(format!("{:?}", (export.verified.goal, export.verified.last.head)))
        }
        Kind::Extract => proven_by_extract(&Zip::open(file)?),
        Kind::Alarm | Kind::Acknowledgements | Kind::BrokenPromise => Err("other targets read these".into()),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let wide =
        ['\u{feff}' as u16].into_iter().chain(String::from_utf8_lossy(EXPORT).encode_utf16().collect::<Vec<_>>());
    let small = include_bytes!("../seeds/nested.zip");
    vec![PROOF.into(), EXPORT.into(), EXTRACT.into(), wide.flat_map(u16::to_le_bytes).collect(), small.into()]
}

/// A file that verifies proves what a genuine one does, and names its ledger. A file in a zip is as long as the zip says, which is
/// what the limits on unpacking rest on.
pub fn any_file(input: &[u8]) {
    let origin = claimed_origin(input);
    if let Ok(proven) = proven(input) {
        assert!(GENUINE.contains(&proven), "{proven}");
        assert_eq!(origin.as_deref(), Some(POLICY.logs()[0].key.name()));
    }
    if let Ok(zip) = Zip::open(input) {
        for (name, size) in zip.sizes() {
            assert!(zip.read(&name).ok().is_none_or(|file| file.len() as u64 == size), "{name}");
        }
    }
}

pub fn extract_seeds() -> Vec<Vec<u8>> {
    ["seal.json", "manifest.json", "evidence-1.json"].map(|name| UNPACKED[name].clone()).into()
}

/// The input takes the place of each of an extract's own JSON files in turn. Only the seal may differ by a byte, and it still has
/// to seal the same report.
pub fn changed_extract(input: &[u8]) {
    for changed in ["seal.json", "manifest.json", "evidence-1.json"] {
        let mut files = BTreeMap::from_iter(UNPACKED.iter().map(|(name, file)| (name.clone(), &file[..])));
        let genuine = files.insert(changed.into(), input);
        if let Ok(proven) = proven_by_extract(&files) {
            assert!(proven == GENUINE[2] && (changed == "seal.json" || genuine == Some(input)), "{changed}");
        }
    }
}
