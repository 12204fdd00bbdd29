//! An agent's card, and whether a trusted key has signed it: JWS over the card in RFC 8785's form.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use counterfoil_proto::event::{Agent, Card};
use counterfoil_tlog::Hash;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, crypto, jwk::Jwk};
use serde::Deserialize;
use serde_json::{Value, json};

use super::payload::{current, payloads, without};

const KEY_FILE_BYTES: usize = 1 << 20;
const SIGNATURES_TRIED: usize = 16;

/// The keys that the user trusts. One that a card names, by `jku` or otherwise, is never fetched.
pub struct Keys(Vec<DecodingKey>);

impl Keys {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| {
            let text = counterfoil_text::read(std::fs::File::open(path)?, KEY_FILE_BYTES)?;
            ensure!(!text.contains("PRIVATE KEY"), "it is a private key; give the public one");
            let keys = if text.contains("-----BEGIN") { from_pem(&text) } else { from_jwks(&text) }?;
            ensure!(!keys.is_empty(), "it holds no key");
            ensure!(keys.iter().all(|key| key.family() != AlgorithmFamily::Hmac), "a shared secret proves nothing");
            Ok(keys)
        };
        let named = |path| read(path).with_context(|| format!("cannot read the keys in {}", path.display()));
        Ok(Self(paths.iter().map(named).collect::<Result<Vec<_>>>()?.concat()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks that one of the card's signatures is by one of the keys.
    pub fn verify(&self, card: &Value) -> Result<()> {
        let signatures = card["signatures"].as_array().filter(|all| !all.is_empty()).context("it is not signed")?;
        for payload in payloads(card)?.iter().map(|payload| BASE64_URL_SAFE_NO_PAD.encode(payload)) {
            if signatures.iter().take(SIGNATURES_TRIED).any(|one| self.have_made(one, &payload).is_some()) {
                return Ok(());
            }
        }
        bail!("no trusted key has signed it as it stands")
    }

    fn have_made(&self, signature: &Value, payload: &str) -> Option<()> {
        #[derive(Deserialize)]
        struct Header {
            alg: Algorithm,
            crit: Option<Value>,
        }
        let (protected, signature) = (signature["protected"].as_str()?, signature["signature"].as_str()?);
        let Header { alg, crit } = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(protected).ok()?).ok()?;
        let message = format!("{protected}.{payload}");
        let is_signer = |key: &DecodingKey| {
            key.family() == alg.family() && crypto::verify(signature, message.as_bytes(), key, alg).unwrap_or(false)
        };
        (crit.is_none() && self.0.iter().any(is_signer)).then_some(())
    }
}

fn from_pem(text: &str) -> Result<Vec<DecodingKey>> {
    let key = |block: &str| {
        let pem = format!("-----BEGIN{block}");
        let mut readers = [DecodingKey::from_ec_pem, DecodingKey::from_rsa_pem, DecodingKey::from_ed_pem].into_iter();
        readers.find_map(|read| read(pem.as_bytes()).ok()).context("it is not an EC, RSA or Ed25519 public key")
    };
    text.split("-----BEGIN").skip(1).map(key).collect()
}

fn from_jwks(text: &str) -> Result<Vec<DecodingKey>> {
    let mut file: Value = serde_json::from_str(text).map_err(|why| anyhow!("it is neither PEM nor JSON: {why}"))?;
    let keys = file.get_mut("keys").map(Value::take).unwrap_or_else(|| json!([file]));
    let keys: Vec<Jwk> = serde_json::from_value(keys).context("it is not a JSON Web Key or a set of them")?;
    Ok(keys.iter().map(DecodingKey::from_jwk).collect::<Result<_, _>>()?)
}

/// The card's JSON-RPC interface in version 1 of the protocol.
pub fn interface(card: &Value) -> Option<&Value> {
    let is_spoken = |interface: &&Value| {
        interface["protocolBinding"] == "JSONRPC"
            && interface["protocolVersion"].as_str().is_some_and(|version| version.starts_with("1."))
    };
    card["supportedInterfaces"].as_array()?.iter().find(is_spoken)
}

/// The card that sends its readers to the proxy at `url`, and nowhere else. No signature fits it any more.
pub fn redirected(card: &Value, url: &str) -> Value {
    let mut only = interface(card).cloned().unwrap_or(json!({"protocolBinding": "JSONRPC", "protocolVersion": "1.0"}));
    only["url"] = url.into();
    let mut card = current(card);
    card.as_object_mut().map(|card| card.insert("supportedInterfaces".into(), json!([only])));
    card
}

/// The agent as a record names it.
pub fn agent(card: &Value, url: &str, verified: bool) -> Result<Agent> {
    let name = card["name"].as_str().filter(|name| !name.is_empty()).context("the card has no `name`")?;
    let version = card["version"].as_str().unwrap_or_default();
    let digest = hex::encode(Hash::of(&[&serde_json_canonicalizer::to_vec(&without(card, &["signatures"]))?]).0);
    let card = Some(Card { url: url.into(), digest: format!("sha256:{digest}"), verified });
    Ok(Agent { name: format!("{name:.256}"), version: format!("{version:.256}"), card, ..Agent::default() })
}
