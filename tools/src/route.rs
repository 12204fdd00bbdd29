//! Choosing among the addresses of one ledger: its leader and its standbys.

use std::{
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};
use tonic::{
    body::Body,
    codegen::http::{Request, Response},
    transport::{Channel, Error},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::{Service, ServiceExt};

/// How long a choice stands.
const TRUSTED: Duration = Duration::from_millis(500);
/// How long an address may take to say whether it leads.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a call that changes something waits for a standby to take over.
const TAKEOVER: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Sends each call to the address that takes events. While none does, a read goes to one that answers.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Route {
    channels: Arc<[Channel]>,
    /// The last that was seen to lead, and until when that stands.
    chosen: Arc<Mutex<(usize, Instant)>>,
}

impl Route {
    /// There must be at least one.
    pub(crate) fn new(channels: Vec<Channel>) -> Self {
        Self { channels: channels.into(), chosen: Arc::new(Mutex::new((0, Instant::now()))) }
    }

    async fn choose(&self, is_read: bool) -> usize {
        let (lock, started) = (|| self.chosen.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let (last, until) = *lock();
        if self.channels.len() == 1 || started < until {
            return last;
        }
        let ask = async |at: usize, pause| {
            sleep(pause).await;
            let mut health = HealthClient::new(self.channels[at].clone());
            let answer = timeout(PATIENCE, health.check(HealthCheckRequest::default())).await;
            (at, answer.ok().and_then(Result::ok).map(|health| health.get_ref().status()))
        };
        let mut answers = FuturesUnordered::from_iter((0..self.channels.len()).map(|at| ask(at, Duration::ZERO)));
        let mut readable = None;
        while let Some((at, status)) = answers.next().await {
            if status == Some(ServingStatus::Serving) {
                *lock() = (at, Instant::now() + TRUSTED);
                return at;
            }
            readable = readable.or(status.map(|_| at));
            if !is_read && started.elapsed() < TAKEOVER {
                answers.push(ask(at, PAUSE));
            }
        }
        readable.unwrap_or(last)
    }
}

impl Service<Request<Body>> for Route {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (route, method) = (self.clone(), request.uri().path().rsplit('/').next().unwrap_or_default());
        let is_read = ["Get", "List", "Watch"].iter().any(|start| method.starts_with(start));
        async move { route.channels[route.choose(is_read).await].clone().oneshot(request).await }.boxed()
    }
}
