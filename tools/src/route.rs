//! Choosing among the addresses of one ledger: its leader and its standbys.

use std::{
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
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

/// Sends each call to the address that takes events. While none does, it goes to one that answers, which can still be read.
#[derive(Clone, Debug)]
pub struct Route {
    channels: Arc<[Channel]>,
    /// The last choice, and until when it stands.
    chosen: Arc<Mutex<(usize, Instant)>>,
}

impl Route {
    /// There must be at least one.
    pub(crate) fn new(channels: Vec<Channel>) -> Self {
        Self { channels: channels.into(), chosen: Arc::new(Mutex::new((0, Instant::now()))) }
    }

    async fn choose(&self) -> usize {
        let lock = || self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        let (last, until) = *lock();
        if self.channels.len() == 1 || Instant::now() < until {
            return last;
        }
        let ask = |(at, channel): (usize, &Channel)| {
            let mut health = HealthClient::new(channel.clone());
            async move { (at, tokio::time::timeout(PATIENCE, health.check(HealthCheckRequest::default())).await) }
        };
        let (mut answers, mut choice) = (FuturesUnordered::from_iter(self.channels.iter().enumerate().map(ask)), None);
        while let Some((at, answer)) = answers.next().await {
            let Ok(Ok(health)) = answer else { continue };
            if health.get_ref().status() == ServingStatus::Serving {
                choice = Some(at);
                break;
            }
            choice.get_or_insert(at);
        }
        *lock() = (choice.unwrap_or(last), Instant::now() + TRUSTED);
        choice.unwrap_or(last)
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
        let route = self.clone();
        async move { route.channels[route.choose().await].clone().oneshot(request).await }.boxed()
    }
}
