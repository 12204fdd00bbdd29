//! A plain log, as `--log` names it.

use std::str::FromStr;

use anyhow::{Result, ensure};
use counterfoil_tlog::{VerifierKey, check_origin};

/// A log's key with its origin. Its text form is `VKEY`, or `VKEY ORIGIN` if the origin is not the key's name.
#[derive(Clone)]
pub struct FollowedLog {
    pub(crate) origin: String,
    pub(crate) key: VerifierKey,
}

impl From<VerifierKey> for FollowedLog {
    fn from(key: VerifierKey) -> Self {
        Self { origin: key.name().into(), key }
    }
}

impl FromStr for FollowedLog {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, origin) = text.trim().split_once(' ').unwrap_or((text, ""));
        let key: VerifierKey = key.parse()?;
        ensure!(key.kind().suits_log(), "{} is a witness's key; give the key of a ledger or log", key.name());
        let origin = if origin.is_empty() { key.name() } else { origin.trim_start() }.to_owned();
        // Unlike a key's name, an origin may have these.
        check_origin(&origin.replace([' ', '+'], "_"))?;
        Ok(Self { origin, key })
    }
}
