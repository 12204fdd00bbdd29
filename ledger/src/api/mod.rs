//! The ledger on the network.

mod append;
mod grpc;
mod http;
mod orders;
mod otlp;

use std::sync::Arc;

use counterfoil_audit::limits;
use counterfoil_proto::ledger::ledger_server::{self, LedgerServer};
use counterfoil_service::Server;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server;
use tokio_util::sync::CancellationToken;
use tonic::{codec::CompressionEncoding::Gzip, service::Routes};

use crate::{Intake, Ledger};

#[derive(Clone)]
pub(crate) struct Api {
    ledger: Arc<Ledger>,
    intake: Intake,
    stopping: CancellationToken,
}

impl Api {
    pub fn new(ledger: Arc<Ledger>, intake: Intake, stopping: CancellationToken) -> Self {
        Self { ledger, intake, stopping }
    }

    pub fn server(self) -> Server<impl Fn() -> Option<String> + Clone + Send + Sync + 'static> {
        let native =
            LedgerServer::new(self.clone()).accept_compressed(Gzip).max_decoding_message_size(limits::REQUEST_BYTES);
        let ledger = self.ledger.clone();
        Server {
            grpc: Routes::new(native),
            services: &[ledger_server::SERVICE_NAME, trace_service_server::SERVICE_NAME],
            descriptors: vec![counterfoil_proto::DESCRIPTORS, opentelemetry_proto::DESCRIPTORS],
            http: http::routes(self.clone()).merge(otlp::routes(self)),
            trouble: move || ledger.progress().trouble().map(str::to_owned),
        }
    }
}
