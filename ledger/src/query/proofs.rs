//! Checkpoints, proofs and tiles.

use bytes::Bytes;
use counterfoil_forest::{Error, Goal};
use counterfoil_proto::ledger::{
    GetCheckpointResponse, GetConsistencyProofRequest, GetConsistencyProofResponse, GetInclusionProofResponse,
};
use counterfoil_tlog::{EventProof, Hash, tile::Tile};

use super::Reader;
use crate::RequestError;

impl Reader {
    /// The latest checkpoint, and the latest that a quorum has cosigned.
    pub async fn checkpoints(&self) -> Result<GetCheckpointResponse, RequestError> {
        // Anyone may ask, so this must not make work for the witnesses.
        let committed = self.replica.progress().committed;
        self.published(committed).await;
        self.replica
            .with(|replica, forest| {
                let witnessed = forest.tree_head_at_or_before(replica.progress().witnessed.size)?;
                Ok(GetCheckpointResponse {
                    latest: replica.checkpoints.cosigned(forest, &forest.last_tree_head()?)?.to_string(),
                    witnessed: replica.checkpoints.cosigned(forest, &witnessed)?.to_string(),
                })
            })
            .await
    }

    pub(crate) async fn inclusion_proof(
        &self,
        name: &str,
        index: u32,
    ) -> Result<GetInclusionProofResponse, RequestError> {
        self.catch_up().await;
        let goal = self.find_tree(name).await?;
        Ok(GetInclusionProofResponse { proof: self.prove(&goal, index.into()).await?.to_string() })
    }

    /// The proof of an event under the earliest checkpoint that a quorum cosigned, once there is one.
    pub(crate) async fn prove(&self, goal: &Goal, index: u64) -> Result<EventProof, RequestError> {
        let (asked, goal) = (goal.clone(), goal.clone());
        let covered = self.replica.with_goal(goal.key, move |_, forest| forest.covered_from(&asked, index)).await?;
        let witnessed = self.witnessed(covered).await?;
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                forest.prove_event(&goal, index, replica.checkpoints.first_witnessed(forest, covered, witnessed)?)
            })
            .await
    }

    /// The proof that a goal, or the root log, only grew between two sizes.
    pub async fn consistency_proof(
        &self,
        request: GetConsistencyProofRequest,
    ) -> Result<GetConsistencyProofResponse, RequestError> {
        self.catch_up().await;
        let goal = if request.goal.is_empty() { None } else { Some(self.find_tree(&request.goal).await?) };
        self.replica
            .with(move |_, forest| {
                let mut tree = goal.map_or_else(|| forest.log(), |goal| forest.tree(goal.tree_id));
                let bytes = |hash: Hash| Bytes::copy_from_slice(&hash.0);
                Ok(GetConsistencyProofResponse {
                    hashes: tree.consistency(request.old_size, request.new_size)?.into_iter().map(bytes).collect(),
                    old_root: bytes(tree.root(request.old_size)?),
                    new_root: bytes(tree.root(request.new_size)?),
                })
            })
            .await
    }

    /// The body of a tile of the root log.
    pub(crate) async fn tile(&self, tile: Tile) -> Result<Vec<u8>, RequestError> {
        self.replica
            .with(move |_, forest| {
                let positions = tile
                    .positions(forest.last_tree_head()?.size)
                    .ok_or_else(|| Error::OutOfRange("the log has no such tile yet".into()))?;
                match tile.level {
                    Some(level) => Tile::hashes(&mut forest.log(), level, positions),
                    None => Ok(Tile::bundle(forest.heads(positions)?.iter().map(|(head, _)| head.encode()))),
                }
            })
            .await
    }
}
