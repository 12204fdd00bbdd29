//! The object that holds the API tokens' hashes and revocations. Any ledger on the bucket may replace it, if it is unchanged.

use bytes::Bytes;
use counterfoil_forest::Error;

use super::{
    Bucket,
    backend::{Condition, Version, Write},
    objects::{Outcome, only},
};

const NAME: &str = "tokens";

/// The object, as it was read and verified.
pub(crate) struct StoredTokens {
    pub body: Bytes,
    /// Whether each key of this directory has signed it. It must be signed anew before the others can be retired.
    pub has_every_signature: bool,
    version: Version,
}

impl Bucket {
    pub fn read_tokens(&self) -> Result<Option<StoredTokens>, Error> {
        let Some(object) = only(self.objects.get_each(&[NAME.into()]))? else { return Ok(None) };
        let (body, _) = self.verify(NAME, &object.bytes)?;
        let has_signed = |key| self.verify_by(NAME, &object.bytes, std::slice::from_ref(key)).is_ok();
        let has_every_signature = self.signer.public.len() == 1 || self.signer.public.iter().all(has_signed);
        Ok(Some(StoredTokens { body, has_every_signature, version: object.version }))
    }

    /// Stores `body` in the place of what was `found`. Says no if another ledger has changed that meanwhile.
    pub fn replace_tokens(&self, found: Option<&StoredTokens>, body: Bytes) -> Result<bool, Error> {
        let condition = found.map_or(Condition::Absent, |found| Condition::Unchanged(found.version.clone()));
        let write = Write { name: NAME.into(), parts: self.signer.sign(NAME, vec![body])?.parts, condition };
        Ok(only(self.objects.write_each(&[write]))? == Outcome::Stored)
    }
}
