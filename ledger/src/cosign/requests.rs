//! What takes a witness from one size of the root log to another.

use bytes::Bytes;
use counterfoil_forest::{Error, Forest, TreeHead};
use counterfoil_tlog::{AddCheckpoint, Signature};
use counterfoil_witness_proto::{Growth, MAX_PUSH_HEADS, MAX_PUSH_LEAVES, PushRequest};

use crate::core::Replica;

pub(super) fn add_checkpoint(
    replica: &Replica,
    forest: &Forest,
    old_size: u64,
    target: u64,
) -> Result<(TreeHead, AddCheckpoint), Error> {
    let tree_head = forest.tree_head_at_or_before(target)?;
    let (proof, checkpoint) =
        (forest.log().consistency(old_size, tree_head.size)?, replica.checkpoints.sign(&tree_head)?);
    Ok((tree_head, AddCheckpoint { old_size, proof, checkpoint }))
}

/// A push to `target`, or to a checkpoint on the way if that is too far.
pub(super) fn push(
    replica: &Replica,
    forest: &Forest,
    old_size: u64,
    target: u64,
) -> Result<(TreeHead, PushRequest), Error> {
    let tree_head = reachable(forest, old_size, target)?;
    let growth = |(head, tree_id)| {
        let leaves = Bytes::copy_from_slice(forest.added_by(&head, tree_id)?.leaf_bytes());
        Ok(Growth { head: Bytes::copy_from_slice(&head.encode()), leaves })
    };
    let growths = forest.heads(old_size..tree_head.size)?.into_iter().map(growth).collect::<Result<_, Error>>()?;
    let (signed, time) = (replica.checkpoints.sign(&tree_head)?, replica.clock.own_seconds());
    let mut request = PushRequest { old_size, growths, checkpoint: signed.to_string(), signature: String::new(), time };
    let statement = replica.checkpoints.signer.sign(request.statement(signed.claim()))?;
    request.signature = statement.signatures.iter().map(Signature::to_string).collect();
    Ok((tree_head, request))
}

/// A checkpoint on the way from `old` to `target` that one push can reach. The next one always can be.
fn reachable(forest: &Forest, old: u64, target: u64) -> Result<TreeHead, Error> {
    let (leaves, mut heads) = (forest.tree_head_at_or_before(old)?.leaves, (target - old).min(MAX_PUSH_HEADS as u64));
    loop {
        let tree_head = forest.tree_head_at_or_before(old + heads)?;
        if tree_head.size == old && target > old {
            return Ok(forest.tree_head_at_or_after(old + 1)?.unwrap_or(tree_head));
        }
        if tree_head.leaves - leaves <= MAX_PUSH_LEAVES as u64 {
            return Ok(tree_head);
        }
        heads /= 2;
    }
}
