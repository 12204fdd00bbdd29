//! The calls that make the ledger decide, for gRPC and HTTP alike.

use counterfoil_audit::validate;
use counterfoil_proto::{
    event::Event,
    ledger::{AnswerRequest, AnswerResponse, AuthorizeResponse, Refusal, StopRequest, StopResponse},
};
use prost::Message;
use tonic::Status;

use super::Api;
use crate::decide::refused;

impl Api {
    pub(super) async fn decide(&self, event: Result<Event, Refusal>) -> Result<AuthorizeResponse, Status> {
        let event = event.and_then(|event| validate(&event).map(|()| event));
        let event = event.map_err(refused)?;
        self.intake.run(event.encoded_len(), move |desk| desk.authorize(&event)).await
    }

    pub(super) async fn take_answer(&self, request: AnswerRequest) -> Result<AnswerResponse, Status> {
        self.intake.run(request.encoded_len(), move |desk| desk.answer(&request)).await
    }

    pub(super) async fn take_stop(&self, request: StopRequest) -> Result<StopResponse, Status> {
        self.intake.run(request.encoded_len(), move |desk| desk.stop(&request)).await
    }
}
