//! Checkpoints, proofs and tiles.

use std::sync::Arc;

use bytes::Bytes;
use counterfoil_forest::{Error, Goal};
use counterfoil_proto::ledger::{
    GetCheckpointResponse, GetConsistencyProofRequest, GetConsistencyProofResponse, GetInclusionProofResponse,
};
use counterfoil_tlog::{EventProof, Hash, tile::Tile};
use tonic::Status;

use crate::Ledger;

impl Ledger {
    pub(crate) async fn checkpoints(self: &Arc<Self>) -> Result<GetCheckpointResponse, Status> {
        // Anyone may ask, so this must not make work for the witnesses.
        let committed = self.progress().committed;
        self.published(committed).await;
        self.with(|ledger, forest| {
            let witnessed = forest.mark_at_or_before(ledger.progress().witnessed.size)?;
            Ok(GetCheckpointResponse {
                latest: ledger.cosigned(forest, &forest.last_mark()?)?.to_string(),
                witnessed: ledger.cosigned(forest, &witnessed)?.to_string(),
            })
        })
        .await
    }

    pub(crate) async fn inclusion_proof(
        self: &Arc<Self>,
        name: &str,
        index: u32,
    ) -> Result<GetInclusionProofResponse, Status> {
        let goal = self.find_latest(name).await?;
        Ok(GetInclusionProofResponse { proof: self.prove(&goal, index.into()).await?.to_string() })
    }

    /// The proof of an event under the earliest checkpoint that a quorum cosigned, once there is one.
    pub(crate) async fn prove(self: &Arc<Self>, goal: &Goal, index: u64) -> Result<EventProof, Status> {
        let (asked, goal) = (goal.clone(), goal.clone());
        let covered = self.with(move |_, forest| forest.covered_from(&asked, index)).await?;
        let witnessed = self.witnessed(covered).await?;
        self.with(move |ledger, forest| {
            forest.prove_event(&goal, index, ledger.first_witnessed(forest, covered, witnessed)?)
        })
        .await
    }

    pub(crate) async fn consistency_proof(
        self: &Arc<Self>,
        request: GetConsistencyProofRequest,
    ) -> Result<GetConsistencyProofResponse, Status> {
        self.catch_up().await;
        let goal = if request.goal.is_empty() { None } else { Some(self.find(&request.goal).await?) };
        self.with(move |_, forest| {
            let mut tree = goal.map_or_else(|| forest.log(), |goal| forest.tree(goal.birth));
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
    pub(crate) async fn tile(self: &Arc<Self>, tile: Tile) -> Result<Vec<u8>, Status> {
        self.with(move |_, forest| {
            let positions = tile
                .positions(forest.last_mark()?.size)
                .ok_or_else(|| Error::OutOfRange("the log has no such tile yet".into()))?;
            match tile.level {
                Some(level) => Tile::hashes(&mut forest.log(), level, positions),
                None => Ok(Tile::bundle(forest.heads(positions)?.iter().map(|(head, _)| head.encode()))),
            }
        })
        .await
    }
}
