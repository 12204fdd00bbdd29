//! The gRPC service `counterfoil.ledger.v1.Ledger`.

use std::mem::take;

use bytes::Bytes;
use counterfoil_audit::decode;
use counterfoil_proto::{RawAppendRequest, RawAuthorizeRequest, ledger::*};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use crate::{Ledger, read::Room};

/// A part of a stream is about this large, well under gRPC's usual limit of 4 MiB.
const PART_BYTES: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Parts<T> = BoxStream<'static, Result<T, Status>>;

/// `items` in runs of about [`PART_BYTES`].
fn runs<T: Message>(items: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut fits = |item: &T| {
            let before = bytes;
            bytes += item.encoded_len();
            before < PART_BYTES
        };
        Some(std::iter::from_fn(|| items.next_if(&mut fits)).collect::<Vec<T>>()).filter(|run| !run.is_empty())
    })
}

fn pieces(mut file: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || (!file.is_empty()).then(|| file.split_to(file.len().min(PART_BYTES))))
}

fn send<T: 'static>(parts: impl Iterator<Item = T> + Send + 'static, room: Room) -> Reply<Parts<T>> {
    let parts = parts.map(move |part| {
        let _held_by_the_stream = &room;
        Ok(part)
    });
    Ok(Response::new(stream::iter(parts).boxed()))
}

#[tonic::async_trait]
impl ledger_server::Ledger for Api {
    type AppendStream = Parts<AppendResponse>;
    type GetTreeStream = Parts<GetTreeResponse>;
    type GetReceiptStream = Parts<GetReceiptResponse>;
    type GetUndoPlanStream = Parts<GetUndoPlanResponse>;
    type GetInFlightStream = Parts<GetInFlightResponse>;
    type WatchStream = Parts<WatchResponse>;
    type GetEvidenceStream = Parts<GetEvidenceResponse>;
    type IssueExtractStream = Parts<IssueExtractResponse>;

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
        let GetTreeRequest { goal, branch } = request.into_inner();
        let (GetTreeResponse { mut goal, nodes, mut score, findings }, room) = self.ledger.tree(&goal, branch).await?;
        let nodes = runs(nodes).map(move |nodes| GetTreeResponse {
            goal: goal.take(),
            nodes,
            score: score.take(),
            findings: vec![],
        });
        send(nodes.chain(runs(findings).map(|findings| GetTreeResponse { findings, ..Default::default() })), room)
    }

    async fn get_receipt(&self, request: Request<GetReceiptRequest>) -> Reply<Self::GetReceiptStream> {
        let GetReceiptRequest { goal, branch } = request.into_inner();
        let (lines, room) = self.ledger.read(&goal, branch, |_, _, view| view.receipt()).await?;
        send(runs(lines).map(|lines| GetReceiptResponse { lines }), room)
    }

    async fn get_undo_plan(&self, request: Request<GetUndoPlanRequest>) -> Reply<Self::GetUndoPlanStream> {
        let GetUndoPlanRequest { goal, branch } = request.into_inner();
        let (changes, room) = self.ledger.read(&goal, branch, |_, _, view| view.undo_plan()).await?;
        send(runs(changes).map(|changes| GetUndoPlanResponse { changes }), room)
    }

    async fn get_in_flight(&self, request: Request<GetInFlightRequest>) -> Reply<Self::GetInFlightStream> {
        let GetInFlightRequest { goal, branch, at } = request.into_inner();
        let (work, room) = self.ledger.read(&goal, branch, move |_, _, view| view.in_flight(at)).await?;
        send(runs(work).map(|work| GetInFlightResponse { work }), room)
    }

    async fn authorize(&self, request: Request<RawAuthorizeRequest>) -> Reply<AuthorizeResponse> {
        self.decide(decode(request.into_inner().event)).await.map(Response::new)
    }

    async fn list_held(&self, request: Request<ListHeldRequest>) -> Reply<ListHeldResponse> {
        self.ledger.list_held(request.into_inner()).await.map(Response::new)
    }

    async fn answer(&self, request: Request<AnswerRequest>) -> Reply<AnswerResponse> {
        self.take_answer(request.into_inner()).await.map(Response::new)
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<StopResponse> {
        self.take_stop(request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(self.ledger.watch(request.into_inner(), self.stopping.clone())?.boxed()))
    }

    async fn erase(&self, request: Request<EraseRequest>) -> Reply<EraseResponse> {
        self.ledger.erase(&self.intake, request.into_inner()).await.map(Response::new)
    }

    async fn place_hold(&self, request: Request<PlaceHoldRequest>) -> Reply<PlaceHoldResponse> {
        self.ledger.place_hold(&self.intake, request.into_inner()).await.map(Response::new)
    }

    async fn lift_hold(&self, request: Request<LiftHoldRequest>) -> Reply<LiftHoldResponse> {
        Ledger::lift_hold(&self.intake, request.into_inner()).await.map(Response::new)
    }

    async fn list_holds(&self, request: Request<ListHoldsRequest>) -> Reply<ListHoldsResponse> {
        self.ledger.list_holds(request.into_inner()).await.map(Response::new)
    }

    async fn open_incident(&self, request: Request<OpenIncidentRequest>) -> Reply<OpenIncidentResponse> {
        self.ledger.open_incident(&self.intake, request.into_inner()).await.map(Response::new)
    }

    async fn issue_extract(&self, request: Request<IssueExtractRequest>) -> Reply<Self::IssueExtractStream> {
        let mut whole = self.ledger.issue_extract(&self.intake, request.into_inner()).await?;
        let parts =
            pieces(take(&mut whole.data)).map(move |data| Ok(IssueExtractResponse { data, ..take(&mut whole) }));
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
        let pages = self.ledger.evidence(request.into_inner()).await?;
        let parts = pages.map_ok(|page| stream::iter(pieces(page).map(|data| Ok(GetEvidenceResponse { data }))));
        Ok(Response::new(parts.try_flatten().boxed()))
    }
}
