//! One port for gRPC and HTTP, with health checks and reflection.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, service::Routes, transport::server::TcpIncoming};
use tonic_health::ServingStatus;

/// How long requests in flight get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(10);

/// A token that is cancelled at SIGTERM or SIGINT.
pub fn stop_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    let trigger = stopping.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
        trigger.cancel();
    });
    Ok(stopping)
}

/// What a service answers.
pub struct Server<F> {
    /// Its gRPC services.
    pub grpc: Routes,
    /// Their full names.
    pub services: &'static [&'static str],
    /// Their encoded `FileDescriptorSet`s.
    pub descriptors: Vec<&'static [u8]>,
    /// Its HTTP routes.
    pub http: Router,
    /// Says what keeps it from doing its job, if anything does.
    pub trouble: F,
}

impl<F: Fn() -> Option<String> + Clone + Send + Sync + 'static> Server<F> {
    /// Serves until `stopping`, and then until the requests in flight are done. Prints its URL once it listens.
    pub async fn serve(self, address: &str, stopping: CancellationToken) -> Result<()> {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let routes = self.routes()?;
        println!("listening on {url}");
        let serving = tonic::transport::Server::builder()
            .accept_http1(true)
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(8 << 20)
            .max_frame_size(1 << 18)
            .http2_keepalive_interval(Some(Duration::from_secs(60)))
            .add_routes(routes)
            .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), stopping.cancelled());
        tokio::select! {
            served = serving => served?,
            () = async { stopping.cancelled().await; tokio::time::sleep(DRAIN).await } => {
                tracing::warn!("stopping with requests still in flight");
            }
        }
        Ok(())
    }

    fn routes(self) -> Result<Routes> {
        let Self { grpc, services, descriptors, http, trouble } = self;
        let (reporter, health) = tonic_health::server::health_reporter();
        let watched = trouble.clone();
        tokio::spawn(async move {
            let mut reported = None;
            loop {
                let status = if watched().is_some() { ServingStatus::NotServing } else { ServingStatus::Serving };
                if reported.replace(status) != Some(status) {
                    for service in services.iter().chain(&[""]) {
                        reporter.set_service_status(service, status).await;
                    }
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        let reflection = || {
            let named = services.iter().chain(&["grpc.health.v1.Health"]);
            let builder =
                named.fold(tonic_reflection::server::Builder::configure(), |b, name| b.with_service_name(*name));
            let sets = descriptors.iter().chain([&tonic_health::pb::FILE_DESCRIPTOR_SET]);
            sets.fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set))
        };
        let grpc =
            grpc.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        let healthz = move || async move {
            trouble().map_or((StatusCode::OK, "ok\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
        };
        Ok(grpc.into_axum_router().merge(http).route("/healthz", get(healthz)).fallback(unknown).into())
    }
}

async fn unknown(headers: HeaderMap) -> Response {
    if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        Status::unimplemented("there is no such method here; check that the URL is that of the right service")
            .into_http()
    } else {
        (StatusCode::NOT_FOUND, "there is no such route here\n").into_response()
    }
}
