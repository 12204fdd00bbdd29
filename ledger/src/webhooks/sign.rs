//! The symmetric signatures of [Standard Webhooks](https://www.standardwebhooks.com).

use std::{ops::RangeInclusive, str::FromStr};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};

const SECRET_BYTES: RangeInclusive<usize> = 24..=64;

/// The secrets of one address. There are two while one replaces the other.
#[derive(Default)]
pub(super) struct Secrets(Vec<hmac::Key>);

impl FromStr for Secrets {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = |secret: &str| {
            let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
            SECRET_BYTES.contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let keys: Option<Vec<_>> = text.split_whitespace().map(key).collect();
        let keys = keys.context("a secret in its `secret-file` must be whsec_ and then 24 to 64 bytes in base64")?;
        ensure!(!keys.is_empty(), "its `secret-file` is empty");
        Ok(Self(keys))
    }
}

impl Secrets {
    /// The value of `webhook-signature` for an attempt at so many `seconds` since 1970, if there is any secret.
    pub fn sign(&self, id: &str, seconds: u64, body: &str) -> Option<String> {
        let signed = format!("{id}.{seconds}.{body}");
        let signature = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        (!self.0.is_empty()).then(|| self.0.iter().map(signature).collect::<Vec<_>>().join(" "))
    }
}
