//! Admitting a push: all that can be checked without the store.

use counterfoil_tlog::{Hash, Head, Note, Signature, SignedCheckpoint, VerifierKey};
use counterfoil_witness_proto::{Growth, MAX_HEAD_LEAVES, MAX_PUSH_HEADS, MAX_PUSH_LEAVES, PushRequest};
use tonic::Status;

use crate::signing::authenticate;

/// A push that is within the limits, and of which the ledger has signed every byte. So it alone is to blame for it.
pub struct Push<'a> {
    pub request: &'a PushRequest,
    pub growths: Vec<(Head, Vec<Hash>)>,
    /// With the ledger's signatures only.
    pub checkpoint: SignedCheckpoint,
}

impl<'a> Push<'a> {
    pub fn admit(
        request: &'a PushRequest,
        checkpoint: &SignedCheckpoint,
        keys: &[VerifierKey],
    ) -> Result<Self, Status> {
        let malformed = |why: counterfoil_tlog::Error| Status::invalid_argument(why.to_string());
        let claim = checkpoint.claim();
        let checkpoint = checkpoint.with_only(authenticate(checkpoint.note(), keys)?);
        let signatures = Signature::parse_lines(&request.signature).map_err(malformed)?;
        authenticate(&Note { text: request.statement(claim), signatures }, keys)?;

        let decode = |growth: &Growth| Ok((Head::decode(&growth.head)?, Hash::split(&growth.leaves)?));
        let growths: Vec<_> = request.growths.iter().map(decode).collect::<Result<_, _>>().map_err(malformed)?;
        let counts = || growths.iter().map(|(_, leaves)| leaves.len());
        if growths.len() > MAX_PUSH_HEADS
            || counts().sum::<usize>() > MAX_PUSH_LEAVES
            || counts().any(|n| n > MAX_HEAD_LEAVES)
        {
            return Err(Status::invalid_argument(format!(
                "a push holds at most {MAX_PUSH_HEADS} heads, {MAX_PUSH_LEAVES} leaves, and {MAX_HEAD_LEAVES} leaves a head"
            )));
        }
        if request.old_size.checked_add(growths.len() as u64) != Some(claim.size) {
            return Err(Status::invalid_argument("the heads do not lead from old_size to the checkpoint's size"));
        }
        if checkpoint.note().text != claim.to_string() {
            return Err(Status::invalid_argument("a ledger's checkpoint has no extension lines"));
        }
        Ok(Self { request, growths, checkpoint })
    }
}
