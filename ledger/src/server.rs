//! Putting the API and the console on one port, behind one guard.

use std::sync::Arc;

use axum::{
    extract::{DefaultBodyLimit, Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use counterfoil_proto::ledger::ledger_service_server::{self, LedgerServiceServer};
use counterfoil_record::limits;
use counterfoil_service::{Client, Server, refusal};
use tonic::{Code, codec::CompressionEncoding::Gzip, service::Routes};

use crate::{
    access::{call_name, is_call},
    api::{Api, http, otlp, refuse},
    console,
    webhooks::Webhooks,
};

const APPEND: &str = "/counterfoil.ledger.v1.LedgerService/Append";
const AUTHORIZE: &str = "/counterfoil.ledger.v1.LedgerService/Authorize";

/// Only a request that brings events may be large.
fn largest(path: &str) -> usize {
    match path {
        APPEND | AUTHORIZE | "/v1/events" | "/v1/authorize" => limits::REQUEST_BYTES,
        _ if otlp::serves(path) => limits::OTLP_REQUEST_BYTES,
        _ => limits::ORDER_BYTES,
    }
}

impl Api {
    pub fn server(self, webhooks: Arc<Webhooks>) -> Server {
        let native =
            |limit| LedgerServiceServer::new(self.clone()).accept_compressed(Gzip).max_decoding_message_size(limit);
        // gRPC holds a message to its limit once it is unpacked, and has one limit for a whole service.
        let (grpc, large) = (Routes::new(native(limits::ORDER_BYTES)), native(limits::REQUEST_BYTES));
        let http = http::routes().merge(otlp::routes()).merge(console::routes(&self));
        let http = http.route_service(APPEND, large.clone()).route_service(AUTHORIZE, large);
        let (watched, measured) = (self.clone(), self.clone());
        let guard = from_fn_with_state(Arc::new(self.clone()), guard);
        Server {
            grpc,
            services: &[ledger_service_server::SERVICE_NAME, otlp::TRACES, otlp::LOGS, otlp::METRICS],
            descriptors: vec![counterfoil_proto::DESCRIPTORS, opentelemetry_proto::DESCRIPTORS],
            http: http.layer(DefaultBodyLimit::disable()).with_state(self),
            guard: Box::new(|routes| routes.layer(guard)),
            largest,
            streams: &[APPEND],
            refuse,
            trouble: Arc::new(move || watched.trouble().map(str::to_owned)),
            measure: Arc::new(move |request, metrics| {
                if let Ok(call) = measured.call(request) {
                    call.measure(metrics);
                    webhooks.measure(metrics);
                }
            }),
        }
    }
}

async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let (mut request, body) = request.into_parts();
    let call = call_name(&request);
    let is_page = call.is_some() && console::serves(request.uri.path());
    match api.access.admit(&request, call.as_deref(), is_page).await.map_err(|refused| *refused) {
        Ok(caller) => {
            // Strangers have one share between them, so they cannot shut out those who are known.
            if !caller.is_unchecked {
                request.extensions.insert(Client(caller.sender.name.as_str().into()));
            }
            request.extensions.insert(Arc::new(caller));
            request.extensions.insert(request.method.clone());
            next.run(Request::from_parts(request, body)).await
        }
        // Someone who has yet to sign in has done nothing wrong.
        Err((status, _)) if is_page && request.method.is_safe() && status.code() == Code::Unauthenticated => {
            console::to_sign_in(&request)
        }
        Err((status, caller)) => {
            let call = call.filter(|call| is_call(call));
            api.access.note_denial(&request.extensions, call.as_deref(), &caller.sender.name, &status);
            match is_page {
                true => console::refuse(&api.reader_for(&caller), &caller, status).await,
                false => refusal(&request.headers, status, refuse),
            }
        }
    }
}
