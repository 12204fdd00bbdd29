//! Accepting connections, with or without TLS, and ending those that are idle or whose certificate has expired.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use axum::{Router, body::Body, extract::Request};
use counterfoil_tls::{ServerTls, Subject};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::{Client, Refuse, linger::Lingering, quota::Quota, refusal};

/// How long requests in flight get to finish when their connection is to end.
const DRAIN: Duration = Duration::from_secs(10);
/// So many connections past the limit are kept for so long, to be told of it. Any more are closed at once.
const TOLD: (usize, Duration) = (64, Duration::from_secs(2));
const HEADER_BYTES: u32 = 64 << 10;

/// What is known of the connection over which a request came.
#[derive(Clone)]
pub struct Connection {
    /// Where it comes from.
    pub address: SocketAddr,
    /// The holder of the client's certificate, if it showed one. That has been verified.
    pub subject: Option<Arc<Subject>>,
    /// Set by each request, which also holds a copy for as long as it lasts.
    activity: std::sync::Weak<AtomicBool>,
}

impl Connection {
    pub(crate) fn activity(&self) -> Option<Arc<AtomicBool>> {
        self.activity.upgrade()
    }
}

pub(crate) struct Listener {
    pub tls: Option<Arc<ServerTls>>,
    pub connections: Arc<Quota>,
    pub stall: Duration,
    pub refuse: Refuse,
    pub stopping: CancellationToken,
}

/// One customer has a whole IPv6 network. Programs on this machine are told apart only by their connections.
fn client(address: SocketAddr) -> Client {
    Client(match address.ip().to_canonical() {
        own if own.is_loopback() => address.to_string().into(),
        IpAddr::V6(far) => format!("{:x}/64", far.to_bits() >> 64).into(),
        far => far.to_string().into(),
    })
}

impl Listener {
    pub async fn serve(self: Arc<Self>, socket: TcpListener, routes: Router) {
        let (open, told) = (TaskTracker::new(), Arc::new(Semaphore::new(TOLD.0)));
        while let Some(accepted) = self.stopping.run_until_cancelled(socket.accept()).await {
            let Ok((stream, address)) = accepted else {
                // Out of file descriptors, most likely, which passes.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (listener, routes, refuse) = (self.clone(), routes.clone(), self.refuse);
            match self.connections.take(&client(address), 1) {
                Ok(held) => drop(open.spawn(async move {
                    listener.greet(stream, address, routes).await;
                    drop(held);
                })),
                Err(status) => {
                    let Ok(turn) = told.clone().try_acquire_owned() else { continue };
                    let tell = move |request: Request| async move { refusal(request.headers(), status, refuse) };
                    tokio::spawn(async move {
                        drop(timeout(TOLD.1, listener.greet(stream, address, Router::new().fallback(tell))).await);
                        drop(turn);
                    });
                }
            }
        }
        drop(socket);
        open.close();
        open.wait().await;
    }

    async fn greet(&self, stream: TcpStream, address: SocketAddr, routes: Router) {
        drop(stream.set_nodelay(true));
        let Some(tls) = &self.tls else { return self.converse(stream, address, None, routes).await };
        let handshake = timeout(self.stall, TlsAcceptor::from(tls.config()).accept(stream));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => {
                let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
                let subject = chain.and_then(|(leaf, intermediates)| Subject::of_chain(leaf, intermediates));
                self.converse(stream, address, subject.map(Arc::new), routes).await;
            }
            Some(Ok(Err(why))) if why.kind() == std::io::ErrorKind::InvalidData => {
                tracing::info!(%address, %why, "a TLS handshake failed");
            }
            _ => (),
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: SocketAddr,
        subject: Option<Arc<Subject>>,
        routes: Router,
    ) {
        let (activity, expiry) = (Arc::new(AtomicBool::new(false)), subject.as_ref().map(|subject| subject.expiry));
        let (connection, client) =
            (Connection { address, subject, activity: Arc::downgrade(&activity) }, client(address));
        let service = ServiceExt::<Request>::map_request(routes, move |request: Request<_>| {
            let mut request = request.map(Body::new);
            connection.activity().inspect(|activity| activity.store(true, Relaxed));
            request.extensions_mut().insert(connection.clone());
            request.extensions_mut().insert(client.clone());
            request
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(self.stall).max_buf_size(HEADER_BYTES as usize);
        http.http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(8 << 20)
            .max_frame_size(1 << 18)
            .max_header_list_size(HEADER_BYTES)
            // Requests past their limit are refused aloud. A limit here would leave them waiting in silence.
            .max_concurrent_streams(None)
            .keep_alive_interval(Duration::from_secs(60));
        let mut served = pin!(http.serve_connection(
            TokioIo::new(Lingering::new(stream, self.stopping.clone())),
            TowerToHyperService::new(service)
        ));
        let idle = async {
            loop {
                sleep(self.stall).await;
                if !activity.swap(false, Relaxed) && Arc::strong_count(&activity) == 1 {
                    return;
                }
            }
        };
        let left = expiry.map_or(Duration::MAX, |expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
        tokio::select! {
            _ = &mut served => return,
            () = idle => (),
            () = sleep(left) => (),
            () = self.stopping.cancelled() => (),
        }
        served.as_mut().graceful_shutdown();
        drop(timeout(DRAIN, served).await);
    }
}
