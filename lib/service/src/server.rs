//! One port for gRPC and HTTP, with health checks, metrics and reflection.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{Extensions, HeaderMap, StatusCode},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::get,
};
use counterfoil_tls::ServerTls;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, ToSocketAddrs},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, service::Routes};
use tonic_health::ServingStatus;

use crate::{
    Metrics, Network, Refuse, is_grpc,
    listener::Listener,
    meter::{Meter, meter},
    quota::Quota,
};

/// Adds the metrics that may be shown to a request with these extensions.
pub type Measure = Arc<dyn Fn(&Extensions, &mut Metrics) + Send + Sync>;

/// Opens the port, which the operator gave as `shown`.
pub async fn bind(address: impl ToSocketAddrs, shown: &str) -> Result<TcpListener> {
    // The usual soft limit of 1,024 files is less than the connections that are allowed.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {shown}; give another address with --listen"))
}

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
pub struct Server {
    /// Its gRPC services.
    pub grpc: Routes,
    /// Their full names.
    pub services: &'static [&'static str],
    /// Their encoded `FileDescriptorSet`s.
    pub descriptors: Vec<&'static [u8]>,
    /// Its HTTP routes.
    pub http: Router,
    /// Puts around all routes what must see a request before it is counted.
    pub guard: Box<dyn FnOnce(Router) -> Router + Send>,
    /// The most that a body, or one gRPC message, may have at a path.
    pub largest: fn(&str) -> usize,
    /// The paths of the gRPC methods whose request is a stream, and may be silent between its messages.
    pub streams: &'static [&'static str],
    /// How it words errors over HTTP.
    pub refuse: Refuse,
    /// Says what keeps it from doing its job, if anything does.
    pub trouble: Arc<dyn Fn() -> Option<String> + Send + Sync>,
    /// Adds its own metrics.
    pub measure: Measure,
}

impl Server {
    /// Serves until `stopping`, and then until the requests in flight are done. Prints its URL first.
    pub async fn serve(
        self,
        socket: TcpListener,
        network: &Network,
        tls: Option<Arc<ServerTls>>,
        stopping: CancellationToken,
    ) -> Result<()> {
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
        let (stall, refuse) = (network.stall_timeout, self.refuse);
        let connections = Quota::new("connections", "--max-connections", network.max_connections as usize);
        let requests = Quota::new("requests in flight", "--max-requests", network.max_requests as usize);
        let bytes = Quota::new("bytes in flight", "--max-mib-in-flight", (network.max_mib_in_flight as usize) << 20);
        let listener = Arc::new(Listener { tls, connections, stall, refuse, stopping });
        let limits = Arc::new(Meter { requests, bytes, stall, largest: self.largest, streams: self.streams, refuse });
        let routes = self.routes(listener.clone(), limits)?;
        println!("listening on {url}");
        tracing::info!(url, version = env!("CARGO_PKG_VERSION"), "listening");
        listener.serve(socket, routes).await;
        Ok(())
    }

    fn routes(self, listener: Arc<Listener>, limits: Arc<Meter>) -> Result<Router> {
        let Self { grpc, services, descriptors, http, guard, trouble, measure, .. } = self;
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
                // Clients find the ledger that leads by this.
                tokio::time::sleep(Duration::from_millis(100)).await;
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
        let ready = get(move || async move {
            trouble().map_or((StatusCode::OK, "ok\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
        });
        let measured = limits.clone();
        let metrics = get(move |request: Extensions| async move {
            let mut metrics = shared_metrics(&listener, &measured);
            measure(&request, &mut metrics);
            metrics
        });
        let probes =
            Router::new().route("/healthz", ready.clone()).route("/readyz", ready).route("/livez", get("ok\n"));
        let routes = grpc.into_axum_router().merge(http).route("/metrics", metrics).fallback(unknown);
        // A probe is answered even when the limits are reached, or a busy service would be restarted.
        Ok(guard(routes.layer(from_fn_with_state(limits, meter)).merge(probes)))
    }
}

fn shared_metrics(listener: &Listener, meter: &Meter) -> Metrics {
    let quotas = [("connections", &listener.connections), ("requests", &meter.requests), ("bytes", &meter.bytes)];
    let (mut metrics, counts) = (Metrics::new(), quotas.map(|(name, quota)| (name, quota.counts())));
    metrics.gauges(
        "in_flight",
        "What is in use of each limit",
        "limit",
        counts.iter().map(|(name, it)| (*name, it.0 as u64)),
    );
    metrics.counters(
        "limited",
        "Refusals because of each limit",
        "limit",
        counts.iter().map(|(name, it)| (*name, it.1)),
    );
    if let Some(expiry) = listener.tls.as_ref().and_then(|tls| tls.expiry()?.duration_since(std::time::UNIX_EPOCH).ok())
    {
        metrics.gauge(
            "certificate_expiry_timestamp_seconds",
            "When the service's certificate expires",
            expiry.as_secs(),
        );
    }
    metrics
}

async fn unknown(headers: HeaderMap) -> Response {
    if is_grpc(&headers) {
        Status::unimplemented("there is no such method here; check that the URL is that of the right service")
            .into_http()
    } else {
        (StatusCode::NOT_FOUND, "there is no such route here\n").into_response()
    }
}
