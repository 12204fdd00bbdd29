//! The network between one ledger and the store, which delays or loses what a test tells it to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::world::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    /// The request is carried out, and never answered.
    Unanswered,
    /// The request waits until [`Relay::release`], whether or not its sender still does.
    Held,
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

    /// Nothing gets through while it `is_cut`.
    pub fn cut(&self, is_cut: bool) {
        self.shared.is_cut.send_replace(is_cut);
    }

    pub fn wait_for_hit(&self) {
        eventually("the mishap happens", || *self.shared.hits.borrow() > 0);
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
    let mishap = match &mut *shared.next.lock().unwrap() {
        Some((method, path, mishap, times @ 1..)) if *method == head.method && head.uri.path().contains(*path) => {
            *times -= 1;
            shared.hits.send_modify(|hits| *hits += 1);
            Some(*mishap)
        }
        _ => None,
    };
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
        let answer = answer?;
        reqwest::Result::Ok((answer.status(), answer.headers().clone(), answer.bytes().await?))
    });
    let answer = sent.await.unwrap();
    if mishap == Some(Mishap::Unanswered) {
        std::future::pending::<()>().await;
    }
    answer.map_or(StatusCode::BAD_GATEWAY.into_response(), IntoResponse::into_response)
}
