//! The ledger on the network.

mod append;
mod call;
mod disclose;
mod failure;
mod grpc;
mod http;
mod otlp;

use std::sync::Arc;

use axum::{extract::DefaultBodyLimit, middleware::from_fn_with_state};
pub(crate) use call::Call;
use counterfoil_audit::limits;
use counterfoil_proto::ledger::ledger_server::{self, LedgerServer};
use counterfoil_service::Server;
use counterfoil_tls::ServerTls;
pub(crate) use failure::refuse;
pub(crate) use http::extract_file;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server;
use tokio_util::sync::CancellationToken;
use tonic::{codec::CompressionEncoding::Gzip, service::Routes};

use crate::{
    Intake, Ledger,
    access::{Access, guard},
    console,
};

#[derive(Clone)]
pub(crate) struct Api {
    pub ledger: Arc<Ledger>,
    pub intake: Intake,
    pub access: Arc<Access>,
    pub tls: Option<Arc<ServerTls>>,
    pub stopping: CancellationToken,
}

const APPEND: &str = "/counterfoil.ledger.v1.Ledger/Append";
const AUTHORIZE: &str = "/counterfoil.ledger.v1.Ledger/Authorize";

/// Only a request that brings events may be large.
fn largest(path: &str) -> usize {
    let brings_events =
        ["/Append", "/Authorize", "/Export", "/v1/authorize", "/v1/traces"].iter().any(|end| path.ends_with(end));
    if brings_events { limits::REQUEST_BYTES } else { limits::ORDER_BYTES }
}

impl Api {
    pub fn server(self) -> Server {
        let native = |limit| LedgerServer::new(self.clone()).accept_compressed(Gzip).max_decoding_message_size(limit);
        // gRPC holds a message to its limit once it is unpacked, and has one limit for a whole service.
        let (grpc, large) = (Routes::new(native(limits::ORDER_BYTES)), native(limits::REQUEST_BYTES));
        let http = http::routes().merge(otlp::routes()).merge(console::routes(&self));
        let http = http.route_service(APPEND, large.clone()).route_service(AUTHORIZE, large);
        let (ledger, measured) = (self.ledger.clone(), self.ledger.clone());
        let guard = from_fn_with_state((self.access.clone(), self.ledger.clone()), guard);
        Server {
            grpc,
            services: &[ledger_server::SERVICE_NAME, trace_service_server::SERVICE_NAME],
            descriptors: vec![counterfoil_proto::DESCRIPTORS, opentelemetry_proto::DESCRIPTORS],
            http: http.layer(DefaultBodyLimit::disable()).with_state(self),
            guard: Box::new(|routes| routes.layer(guard)),
            largest,
            streams: &[APPEND],
            refuse,
            trouble: Arc::new(move || ledger.progress().trouble().map(str::to_owned)),
            measure: Arc::new(move |metrics| measured.measure(metrics)),
        }
    }
}
