//! The gRPC service `counterfoil.ledger.v1.LedgerService`.

use std::{iter::once, mem::take};

use bytes::Bytes;
use counterfoil_proto::{RawAppendRequest, RawAuthorizeRequest, ledger::*};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Call, runtime::decode_request};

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

/// Roughly the memory that `items` take.
fn weight<T: Message>(items: &[T]) -> usize {
    size_of_val(items) + 2 * items.iter().map(Message::encoded_len).sum::<usize>()
}

fn send<T: 'static>(parts: impl Iterator<Item = T> + Send + 'static) -> Reply<Parts<T>> {
    Ok(Response::new(stream::iter(parts.map(Ok)).boxed()))
}

#[tonic::async_trait]
impl ledger_service_server::LedgerService for Api {
    type AppendStream = Parts<AppendResponse>;
    type GetTreeStream = Parts<GetTreeResponse>;
    type GetReceiptStream = Parts<GetReceiptResponse>;
    type GetUndoPlanStream = Parts<GetUndoPlanResponse>;
    type GetInFlightStream = Parts<GetInFlightResponse>;
    type WatchStream = Parts<WatchResponse>;
    type GetEvidenceStream = Parts<GetEvidenceResponse>;
    type IssueExtractStream = Parts<IssueExtractResponse>;
    type PreviewExtractStream = Parts<PreviewExtractResponse>;
    type ExportSubjectStream = Parts<ExportSubjectResponse>;

    async fn append(&self, request: Request<Streaming<RawAppendRequest>>) -> Reply<Self::AppendStream> {
        Ok(Response::new(self.call(request.extensions())?.append_stream(request.into_inner()).boxed()))
    }

    async fn list_goals(&self, request: Request<ListGoalsRequest>) -> Reply<ListGoalsResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.list_goals(request.into_inner()).await?))
    }

    async fn get_goal(&self, request: Request<GetGoalRequest>) -> Reply<GetGoalResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.get_goal(&request.get_ref().goal).await?))
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        self.call(request.extensions())?.list_events(request.into_inner()).await.map(Response::new)
    }

    async fn get_tree(&self, request: Request<GetTreeRequest>) -> Reply<Self::GetTreeStream> {
        let call = self.call(request.extensions())?;
        let GetTreeRequest { goal, branch } = request.into_inner();
        let GetTreeResponse { mut goal, nodes, mut score, findings, unknown } = call.tree(&goal, branch).await?;
        call.allowance.hold_response(weight(&nodes) + weight(&findings) + weight(&unknown))?;
        let nodes = runs(nodes).map(move |nodes| GetTreeResponse {
            goal: goal.take(),
            nodes,
            score: score.take(),
            ..Default::default()
        });
        let findings = runs(findings).map(|findings| GetTreeResponse { findings, ..Default::default() });
        send(
            nodes.chain(findings).chain(runs(unknown).map(|unknown| GetTreeResponse { unknown, ..Default::default() })),
        )
    }

    async fn get_receipt(&self, request: Request<GetReceiptRequest>) -> Reply<Self::GetReceiptStream> {
        let Call { reader, allowance, .. } = self.call(request.extensions())?;
        let GetReceiptRequest { goal, branch } = request.into_inner();
        let lines = reader.read(&goal, branch, |_, _, view| view.receipt()).await?;
        allowance.hold_response(weight(&lines))?;
        send(runs(lines).map(|lines| GetReceiptResponse { lines }))
    }

    async fn get_undo_plan(&self, request: Request<GetUndoPlanRequest>) -> Reply<Self::GetUndoPlanStream> {
        let Call { reader, allowance, .. } = self.call(request.extensions())?;
        let GetUndoPlanRequest { goal, branch } = request.into_inner();
        let changes = reader.read(&goal, branch, |_, _, view| view.undo_plan()).await?;
        allowance.hold_response(weight(&changes))?;
        send(runs(changes).map(|changes| GetUndoPlanResponse { changes }))
    }

    async fn get_in_flight(&self, request: Request<GetInFlightRequest>) -> Reply<Self::GetInFlightStream> {
        let Call { reader, allowance, .. } = self.call(request.extensions())?;
        let GetInFlightRequest { goal, branch, at } = request.into_inner();
        let work = reader.read(&goal, branch, move |_, _, view| view.in_flight(at)).await?;
        allowance.hold_response(weight(&work))?;
        send(runs(work).map(|work| GetInFlightResponse { work }))
    }

    async fn authorize(&self, request: Request<RawAuthorizeRequest>) -> Reply<AuthorizeResponse> {
        let call = self.call(request.extensions())?;
        let request = request.into_inner();
        let request = call.turns.clone().offload(request.event.len(), || decode_request(request)).await??;
        call.authorize(request).await.map(Response::new)
    }

    async fn sign(&self, request: Request<SignRequest>) -> Reply<SignResponse> {
        self.call(request.extensions())?.sign(request.into_inner()).await.map(Response::new)
    }

    async fn list_held_requests(&self, request: Request<ListHeldRequestsRequest>) -> Reply<ListHeldRequestsResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.list_held_requests(request.into_inner()).await?))
    }

    async fn answer(&self, request: Request<AnswerRequest>) -> Reply<AnswerResponse> {
        self.call(request.extensions())?.answer(request.into_inner()).await.map(Response::new)
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<StopResponse> {
        self.call(request.extensions())?.stop(request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(self.call(request.extensions())?.watch(request.into_inner())?.boxed()))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        self.call(request.extensions())?.settle(request.into_inner()).await.map(Response::new)
    }

    async fn get_limits(&self, request: Request<GetLimitsRequest>) -> Reply<GetLimitsResponse> {
        Ok(Response::new(self.call(request.extensions())?.control().limits().await?))
    }

    async fn set_ceilings(&self, request: Request<SetCeilingsRequest>) -> Reply<SetCeilingsResponse> {
        self.call(request.extensions())?.set_ceilings(request.into_inner()).await.map(Response::new)
    }

    async fn set_prices(&self, request: Request<SetPricesRequest>) -> Reply<SetPricesResponse> {
        self.call(request.extensions())?.set_prices(request.into_inner()).await.map(Response::new)
    }

    async fn ban(&self, request: Request<BanRequest>) -> Reply<BanResponse> {
        self.call(request.extensions())?.ban(request.into_inner()).await.map(Response::new)
    }

    async fn lift_ban(&self, request: Request<LiftBanRequest>) -> Reply<LiftBanResponse> {
        self.call(request.extensions())?.lift_ban(request.into_inner()).await.map(Response::new)
    }

    async fn get_mandate(&self, request: Request<GetMandateRequest>) -> Reply<GetMandateResponse> {
        Ok(Response::new(self.call(request.extensions())?.control().mandate(request.into_inner()).await?))
    }

    async fn read_feed(&self, request: Request<ReadFeedRequest>) -> Reply<ReadFeedResponse> {
        self.call(request.extensions())?.read_feed(request.into_inner()).await.map(Response::new)
    }

    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Reply<GetOverviewResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.overview(request.into_inner()).await?))
    }

    async fn erase(&self, request: Request<EraseRequest>) -> Reply<EraseResponse> {
        self.call(request.extensions())?.erase(request.into_inner()).await.map(Response::new)
    }

    async fn retire(&self, request: Request<RetireRequest>) -> Reply<RetireResponse> {
        self.call(request.extensions())?.retire(request.into_inner()).await.map(Response::new)
    }

    async fn place_hold(&self, request: Request<PlaceHoldRequest>) -> Reply<PlaceHoldResponse> {
        self.call(request.extensions())?.place_hold(request.into_inner()).await.map(Response::new)
    }

    async fn lift_hold(&self, request: Request<LiftHoldRequest>) -> Reply<LiftHoldResponse> {
        self.call(request.extensions())?.lift_hold(request.into_inner()).await.map(Response::new)
    }

    async fn list_holds(&self, request: Request<ListHoldsRequest>) -> Reply<ListHoldsResponse> {
        Ok(Response::new(self.call(request.extensions())?.custody.list_holds(request.into_inner()).await?))
    }

    async fn open_incident(&self, request: Request<OpenIncidentRequest>) -> Reply<OpenIncidentResponse> {
        self.call(request.extensions())?.open_incident(request.into_inner()).await.map(Response::new)
    }

    async fn issue_extract(&self, request: Request<IssueExtractRequest>) -> Reply<Self::IssueExtractStream> {
        let call = self.call(request.extensions())?;
        let mut whole = call.issue_extract(request.into_inner()).await?;
        call.allowance.hold_response(whole.data.len())?;
        send(pieces(take(&mut whole.data)).map(move |data| IssueExtractResponse { data, ..take(&mut whole) }))
    }

    async fn preview_extract(&self, request: Request<PreviewExtractRequest>) -> Reply<Self::PreviewExtractStream> {
        let PreviewExtractResponse { disclosure, goals } =
            self.call(request.extensions())?.preview_extract(request.into_inner()).await?;
        let parts =
            |GoalContent { goal, events }| runs(events).map(move |events| GoalContent { goal: goal.clone(), events });
        let parts = goals
            .into_iter()
            .flat_map(parts)
            .map(|part| PreviewExtractResponse { disclosure: None, goals: vec![part] });
        send(once(PreviewExtractResponse { disclosure, goals: Vec::new() }).chain(parts))
    }

    async fn export_subject(&self, request: Request<ExportSubjectRequest>) -> Reply<Self::ExportSubjectStream> {
        let ExportSubjectResponse { events, quoting } =
            self.call(request.extensions())?.export_subject(request.into_inner()).await?;
        let events = runs(events).map(|events| ExportSubjectResponse { events, ..Default::default() });
        send(events.chain(runs(quoting).map(|quoting| ExportSubjectResponse { quoting, ..Default::default() })))
    }

    async fn list_witnesses(&self, request: Request<ListWitnessesRequest>) -> Reply<ListWitnessesResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.witnesses()))
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(Response::new(self.call(request.extensions())?.status()))
    }

    async fn get_checkpoint(&self, request: Request<GetCheckpointRequest>) -> Reply<GetCheckpointResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.checkpoints().await?))
    }

    async fn get_inclusion_proof(
        &self,
        request: Request<GetInclusionProofRequest>,
    ) -> Reply<GetInclusionProofResponse> {
        Ok(Response::new(
            self.call(request.extensions())?
                .reader
                .inclusion_proof(&request.get_ref().goal, request.get_ref().index)
                .await?,
        ))
    }

    async fn get_consistency_proof(
        &self,
        request: Request<GetConsistencyProofRequest>,
    ) -> Reply<GetConsistencyProofResponse> {
        Ok(Response::new(self.call(request.extensions())?.reader.consistency_proof(request.into_inner()).await?))
    }

    async fn get_evidence(&self, request: Request<GetEvidenceRequest>) -> Reply<Self::GetEvidenceStream> {
        let pages = self.call(request.extensions())?.evidence(request.into_inner()).await?;
        let parts = pages.map_ok(|page| stream::iter(pieces(page).map(|data| Ok(GetEvidenceResponse { data }))));
        Ok(Response::new(parts.try_flatten().boxed()))
    }
}
