//! c2sp.org/static-ct-api: an RFC 6962 tree head signature, as a checkpoint's signature line.

use crate::{Checkpoint, Error, pkix::PkixKey};

const VERSION_1: u8 = 0;
const TREE_HASH: u8 = 1;
// The algorithms' numbers in TLS 1.2.
const SHA_256: u8 = 4;
const RSA: u8 = 1;
const ECDSA: u8 = 3;

/// The `TreeHeadSignature` for the checkpoint `text`. That covers neither the origin nor an extension line, so the first must be
/// the key's `name` and there may be none of the second.
pub(crate) fn message(name: &str, text: &str, milliseconds: u64) -> Result<Vec<u8>, Error> {
    let checkpoint = Checkpoint::from_text(text)?;
    if checkpoint.origin != name || checkpoint.to_string() != text {
        return Err(Error::malformed(
            "checkpoint",
            "that of a CT log has its key's name as origin, and only three lines",
        ));
    }
    Ok([&[VERSION_1, TREE_HASH][..], &milliseconds.to_be_bytes(), &checkpoint.size.to_be_bytes(), &checkpoint.root.0]
        .concat())
}

/// The signature in a `digitally-signed` value, if that names the algorithms of `key`.
pub(crate) fn signature<'a>(key: &PkixKey, signed: &'a [u8]) -> Option<&'a [u8]> {
    let algorithm = if matches!(key, PkixKey::Rsa(_)) { RSA } else { ECDSA };
    let (length, signature) = signed.strip_prefix(&[SHA_256, algorithm])?.split_first_chunk()?;
    (usize::from(u16::from_be_bytes(*length)) == signature.len()).then_some(signature)
}
