//! The network between one ledger and the store, which delays or loses what a test tells it to. It also has the rules
//! of real stores that the emulators lack.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{Method, StatusCode, header::TRANSFER_ENCODING},
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::world::*;

/// How long the refusal of a [`Rule`] takes to arrive, as from a distant store.
const ROUND_TRIP: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    /// The request is carried out, and never answered.
    Unanswered,
    /// The request waits until [`Relay::release`], whether or not its sender still does.
    Held,
    /// The request gets this status, and does not reach the store.
    Refused(StatusCode),
}

/// What a store refuses as a matter of course.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Objects whose path has this text can be made, but get this status if they are to be replaced or deleted.
    Immutable(&'static str, StatusCode),
    /// A write gets 429 if its name had one within the last second, even one whose condition failed.
    OneWriteASecond,
    /// Azure's list of deleted blobs has whatever is asked for. Nothing is refused.
    SoftDelete,
}

#[derive(Default)]
struct Shared {
    store: String,
    /// What happens to the next requests with this method whose path has this text, and to how many.
    next: Mutex<Option<(Method, &'static str, Mishap, usize)>>,
    hits: watch::Sender<usize>,
    is_released: watch::Sender<bool>,
    is_cut: watch::Sender<bool>,
    landed: watch::Sender<usize>,
    rule: Mutex<Option<Rule>>,
    refusals: watch::Sender<usize>,
    /// When a write to each path was last let through.
    written: Mutex<HashMap<String, Instant>>,
}

impl Shared {
    /// The status with which the rule refuses this request, if it does.
    fn refusal(&self, method: &Method, path: &str, body: &[u8]) -> Option<StatusCode> {
        let mut written = self.written.lock().unwrap();
        let last_write = written.get(path).filter(|_| method == Method::PUT);
        let refusal = match *self.rule.lock().unwrap() {
            // Both APIs delete by a POST that lists the names.
            Some(Rule::Immutable(text, status)) if method == Method::POST => {
                memchr::memmem::find(body, text.as_bytes()).map(|_| status)
            }
            Some(Rule::Immutable(text, status)) => last_write.filter(|_| path.contains(text)).map(|_| status),
            Some(Rule::OneWriteASecond) => {
                last_write.filter(|at| at.elapsed() < Duration::from_secs(1)).map(|_| StatusCode::TOO_MANY_REQUESTS)
            }
            Some(Rule::SoftDelete) | None => None,
        };
        if refusal.is_some() {
            self.refusals.send_modify(|refusals| *refusals += 1);
        } else if method == Method::PUT {
            written.insert(path.into(), Instant::now());
        }
        refusal
    }
}

pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn to(store: &str) -> Self {
        let shared = Arc::new(Shared { store: store.into(), ..Shared::default() });
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        let (url, _server) = serve(routes);
        Self { url, shared, _server }
    }

    pub fn arm(&self, method: Method, path: &'static str, mishap: Mishap, times: usize) {
        *self.shared.next.lock().unwrap() = Some((method, path, mishap, times));
    }

    pub fn enforce(&self, rule: Option<Rule>) {
        *self.shared.rule.lock().unwrap() = rule;
    }

    /// Returns once the rule has refused `count` more requests.
    pub fn wait_for_refusals(&self, count: usize) {
        let wanted = *self.shared.refusals.borrow() + count;
        eventually("requests are refused", || *self.shared.refusals.borrow() >= wanted);
    }

    /// Nothing gets through while it `is_cut`.
    pub fn cut(&self, is_cut: bool) {
        self.shared.is_cut.send_replace(is_cut);
    }

    pub fn wait_for_hit(&self) {
        self.wait_for_hits(1);
    }

    pub fn wait_for_hits(&self, count: usize) {
        eventually("the mishap happens", || *self.shared.hits.borrow() >= count);
    }

    /// Returns once what was held has reached the store.
    pub fn release(&self) {
        self.shared.next.lock().unwrap().take();
        self.shared.is_released.send_replace(true);
        eventually("what was held lands", || *self.shared.landed.borrow() == *self.shared.hits.borrow());
    }
}

/// Serves `routes` on 127.0.0.1 until the handle is dropped.
pub fn serve(routes: Router) -> (String, AbortOnDropHandle<()>) {
    run(async {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        (url, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(socket, routes).await.unwrap() })))
    })
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    if *shared.is_cut.borrow() {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    if let Some(status) = shared.refusal(&head.method, head.uri.path(), &body) {
        tokio::time::sleep(ROUND_TRIP).await;
        return status.into_response();
    }
    let lists_deleted = head.uri.query().is_some_and(|query| query.contains("include=deleted"));
    if lists_deleted && matches!(*shared.rule.lock().unwrap(), Some(Rule::SoftDelete)) {
        return "<EnumerationResults><Blobs><Blob><Deleted>true</Deleted></Blob></Blobs></EnumerationResults>"
            .into_response();
    }
    let mishap = match &mut *shared.next.lock().unwrap() {
        Some((method, path, mishap, times @ 1..)) if *method == head.method && head.uri.path().contains(*path) => {
            *times -= 1;
            shared.hits.send_modify(|hits| *hits += 1);
            Some(*mishap)
        }
        _ => None,
    };
    if let Some(Mishap::Refused(status)) = mishap {
        shared.landed.send_modify(|landed| *landed += 1);
        return status.into_response();
    }
    let sent = tokio::spawn(async move {
        if mishap == Some(Mishap::Held) {
            shared.is_released.subscribe().wait_for(|it| *it).await.unwrap();
        }
        let answer = http()
            .request(head.method, format!("{}{}", shared.store, head.uri))
            .headers(head.headers)
            .body(body)
            .send()
            .await;
        shared.landed.send_modify(|landed| *landed += usize::from(mishap.is_some()));
        let mut answer = answer?;
        // The body is passed on whole.
        answer.headers_mut().remove(TRANSFER_ENCODING);
        reqwest::Result::Ok((answer.status(), answer.headers().clone(), answer.bytes().await?))
    });
    let answer = sent.await.unwrap();
    if mishap == Some(Mishap::Unanswered) {
        std::future::pending::<()>().await;
    }
    answer.map_or(StatusCode::BAD_GATEWAY.into_response(), IntoResponse::into_response)
}
