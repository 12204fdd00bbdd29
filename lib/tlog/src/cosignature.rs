//! c2sp.org/tlog-cosignature: what a cosigner signs. Subtrees that start after the first leaf are left out.

use crate::{Checkpoint, Error, Signature, text};

/// Those of Ed25519 and of ML-DSA-44, without the time before them.
const SIGNATURE_LENGTHS: [usize; 2] = [64, 2420];

impl Signature {
    /// The name and the time that it claims, if it has the length of a cosignature. Only a key can confirm them: a log's
    /// ECDSA or ML-DSA-44 signature may have that length too.
    pub fn as_cosignature(&self) -> Option<(&str, u64)> {
        let (time, signature) = self.bytes.split_first_chunk()?;
        SIGNATURE_LENGTHS.contains(&signature.len()).then(|| (self.name.as_str(), u64::from_be_bytes(*time)))
    }
}

pub(crate) fn ed25519_message(text: &str, time: u64) -> Vec<u8> {
    format!("cosignature/v1\ntime {time}\n{text}").into()
}

/// It covers the cosigner's `name`, and none of the checkpoint's extension lines.
pub(crate) fn ml_dsa_message(name: &str, text: &str, time: u64) -> Result<Vec<u8>, Error> {
    let (Checkpoint { origin, size, root }, start) = (Checkpoint::from_text(text)?, 0_u64);
    let fields: [&[u8]; _] = [
        b"subtree/v1\n\0",
        &[length_of("key name", name)?],
        name.as_bytes(),
        &time.to_be_bytes(),
        &[length_of("origin", &origin)?],
        origin.as_bytes(),
        &start.to_be_bytes(),
        &size.to_be_bytes(),
        &root.0,
    ];
    Ok(fields.concat())
}

/// The one byte that an ML-DSA-44 message has for the length of `field`.
pub(crate) fn length_of(what: &'static str, field: &str) -> Result<u8, Error> {
    let why = || format!("{} is longer than the 255 bytes that ML-DSA-44 can sign for", text::excerpt(field));
    field.len().try_into().map_err(|_| Error::malformed(what, why()))
}
