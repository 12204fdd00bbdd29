//! Paging for a reader who is limited to groups. A listing passes over the rows of other groups, up to a bound, and so may stop at
//! one of them. Its page token is therefore encrypted: it shows nothing of that row, and no other position can be asked for.

use anyhow::Context;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use counterfoil_service::Signer;
use counterfoil_tlog::Hash;

use super::{Reader, bad_token};
use crate::{Cause, RequestError};

/// A page ends early once it has passed over the rows of so many goals of other groups.
pub(crate) const PASSED_OVER: usize = 5000;

/// The cipher is made for a nonce that repeats. It then shows only whether two tokens are for the same position.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

fn unusable<E>(_: E) -> RequestError {
    Cause::Internal.with("a page token cannot be encrypted")
}

/// The secret is a signature that is never shown. So it needs no private key outside an HSM, and every ledger on a bucket has the
/// same, which lets paging go on after a takeover.
pub(super) fn page_key(signer: &Signer) -> anyhow::Result<LessSafeKey> {
    let secret =
        signer.sign("counterfoil/page-token/v1\n".into())?.signatures.pop().context("the ledger has no key")?;
    let key = UnboundKey::new(&AES_256_GCM_SIV, &Hash::of(&[secret.to_string().as_bytes()]).0);
    Ok(LessSafeKey::new(key.map_err(unusable)?))
}

impl Reader {
    /// The token by which this reader asks for the page of `listing` that starts at `position`.
    pub(crate) fn page_token(&self, listing: &str, position: String) -> Result<String, RequestError> {
        if self.groups.are_all() || position.is_empty() {
            return Ok(position);
        }
        let mut sealed = position.into_bytes();
        self.page_key.seal_in_place_append_tag(nonce(), Aad::from(listing), &mut sealed).map_err(unusable)?;
        Ok(hex::encode(sealed))
    }

    /// The position for which [`Self::page_token`] gave this `token`.
    pub(crate) fn page_position(&self, listing: &str, token: &str) -> Result<String, RequestError> {
        if self.groups.are_all() || token.is_empty() {
            return Ok(token.to_owned());
        }
        let mut sealed = hex::decode(token).map_err(|_| bad_token())?;
        let position = self.page_key.open_in_place(nonce(), Aad::from(listing), &mut sealed);
        String::from_utf8(position.map_err(|_| bad_token())?.into()).map_err(|_| bad_token())
    }
}
