//! The RFC 6962 proof cases of github.com/transparency-dev/merkle, as JSON Lines in the directory `$RFC6962_VECTORS`.

use base64::prelude::*;
use counterfoil_tlog::{Error, Hash, merkle};
use serde_json::Value;

fn hash(value: &Value) -> Result<Hash, Error> {
    value.as_str().unwrap_or_default().parse()
}

fn proof(case: &Value) -> Result<Vec<Hash>, Error> {
    case["proof"].as_array().into_iter().flatten().map(hash).collect()
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("a number")
}

fn run(file: &str, check: impl Fn(&Value) -> Result<(), Error>) {
    let directory = std::env::var("RFC6962_VECTORS").expect("RFC6962_VECTORS names the directory");
    let cases = std::fs::read_to_string(format!("{directory}/{file}")).expect("the file");
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).expect("JSON");
        let result = check(&case);
        assert_eq!(result.is_err(), case["wantErr"] == true, "{}: {result:?}", case["name"]);
    }
    assert!(cases.lines().count() > 50);
    println!("{} cases of {file} hold", cases.lines().count());
}

#[test]
#[ignore = "needs RFC6962_VECTORS"]
fn inclusion() {
    run("rfc6962-inclusion.jsonl", |case| {
        let (index, size) = (number(&case["leafIdx"]), number(&case["treeSize"]));
        merkle::verify_inclusion(&hash(&case["leafHash"])?, index, size, &proof(case)?, &hash(&case["root"])?)
    });
}

#[test]
#[ignore = "needs RFC6962_VECTORS"]
fn consistency() {
    // Some cases use short words as stand-ins for roots. A `Hash` has 32 bytes, so those are hashed to fit.
    let root = |value: &Value| {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).expect("base64");
        hash(value).unwrap_or(Hash::of(&[&bytes]))
    };
    run("rfc6962-consistency.jsonl", |case| {
        let (old, new) = (number(&case["size1"]), number(&case["size2"]));
        merkle::verify_consistency((old, &root(&case["root1"])), (new, &root(&case["root2"])), &proof(case)?)
    });
}
