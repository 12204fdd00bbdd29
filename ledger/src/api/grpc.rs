//! The gRPC service `counterfoil.ledger.v1.Ledger`.

use counterfoil_proto::{RawAppendRequest, ledger::*};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use crate::read::Tree;

/// A part of a stream is about this large, well under gRPC's usual limit of 4 MiB.
const PART_BYTES: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Parts<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl ledger_server::Ledger for Api {
    type AppendStream = Parts<AppendResponse>;
    type GetTreeStream = Parts<GetTreeResponse>;
    type GetEvidenceStream = Parts<GetEvidenceResponse>;

    async fn append(&self, request: Request<Streaming<RawAppendRequest>>) -> Reply<Self::AppendStream> {
        Ok(Response::new(self.append_stream(request.into_inner()).boxed()))
    }

    async fn list_goals(&self, request: Request<ListGoalsRequest>) -> Reply<ListGoalsResponse> {
        self.ledger.list_goals(request.into_inner()).await.map(Response::new)
    }

    async fn get_goal(&self, request: Request<GetGoalRequest>) -> Reply<GetGoalResponse> {
        self.ledger.get_goal(&request.get_ref().goal).await.map(Response::new)
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        self.ledger.list_events(request.into_inner()).await.map(Response::new)
    }

    async fn get_tree(&self, request: Request<GetTreeRequest>) -> Reply<Self::GetTreeStream> {
        let Tree { goal, nodes, room } = self.ledger.tree(&request.get_ref().goal).await?;
        let (mut goal, mut nodes) = (Some(goal), nodes.into_iter().peekable());
        let parts = std::iter::from_fn(move || {
            let (mut bytes, _held_by_the_stream) = (0, &room);
            let mut fits = |node: &Node| {
                let before = bytes;
                bytes += node.encoded_len();
                before < PART_BYTES
            };
            let nodes: Vec<Node> = std::iter::from_fn(|| nodes.next_if(&mut fits)).collect();
            (!nodes.is_empty()).then(|| Ok(GetTreeResponse { goal: goal.take(), nodes }))
        });
        Ok(Response::new(stream::iter(parts).boxed()))
    }

    async fn list_witnesses(&self, _: Request<ListWitnessesRequest>) -> Reply<ListWitnessesResponse> {
        Ok(Response::new(self.ledger.list_witnesses()))
    }

    async fn get_checkpoint(&self, _: Request<GetCheckpointRequest>) -> Reply<GetCheckpointResponse> {
        self.ledger.checkpoints().await.map(Response::new)
    }

    async fn get_inclusion_proof(
        &self,
        request: Request<GetInclusionProofRequest>,
    ) -> Reply<GetInclusionProofResponse> {
        self.ledger.inclusion_proof(&request.get_ref().goal, request.get_ref().index).await.map(Response::new)
    }

    async fn get_consistency_proof(
        &self,
        request: Request<GetConsistencyProofRequest>,
    ) -> Reply<GetConsistencyProofResponse> {
        self.ledger.consistency_proof(request.into_inner()).await.map(Response::new)
    }

    async fn get_evidence(&self, request: Request<GetEvidenceRequest>) -> Reply<Self::GetEvidenceStream> {
        let parts = self.ledger.evidence(request.into_inner()).await?.map_ok(|mut page| {
            let next = move || {
                (!page.is_empty()).then(|| Ok(GetEvidenceResponse { data: page.split_to(page.len().min(PART_BYTES)) }))
            };
            stream::iter(std::iter::from_fn(next))
        });
        Ok(Response::new(parts.try_flatten().boxed()))
    }
}
