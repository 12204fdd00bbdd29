//! The one remote agent. Every request to it is made here, and goes to the scheme, host and port of `--to`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::IntoResponse,
};
use counterfoil_proto::event::Agent;
use prost::bytes::Bytes;
use reqwest::{Response, Url};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::card::{self, Keys};
use crate::proxy::{
    MESSAGE_BYTES,
    upstream::{body, client, direct, end_to_end},
    warn,
};

pub const CARD_PATH: &str = "/.well-known/agent-card.json";
const CARD_BYTES: usize = 1 << 20;
const CARD_LIFE: Duration = Duration::from_secs(300);
/// How long the proxy waits for the answers to its own requests.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Remote {
    http: reqwest::Client,
    url: Url,
    keys: Keys,
    known: Mutex<Option<(Instant, Arc<Known>)>>,
}

/// The agent as its latest card shows it.
pub struct Known {
    pub card: Value,
    pub agent: Agent,
    /// Why the card is not to be trusted, if keys were given.
    pub doubt: Option<String>,
    endpoint: Url,
}

/// What a client's request has beside its body. The client's credentials and its version of the protocol may be in either part.
#[derive(Clone, Default)]
pub struct Caller {
    pub headers: HeaderMap,
    pub query: Option<String>,
}

/// The agent refuses a client's credentials. Its headers say which it wants.
#[derive(Debug, thiserror::Error)]
#[error("it answers {status}")]
pub struct Challenge {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Challenge {
    /// The agent's answer as it came, if that is what `error` holds.
    pub fn response(error: &anyhow::Error) -> Option<axum::response::Response> {
        error.downcast_ref().map(|it: &Self| (it.status, it.headers.clone(), it.body.clone()).into_response())
    }
}

impl Remote {
    pub fn new(url: Url, keys: Keys) -> Result<Self> {
        Ok(Self { http: client(&url)?, url, keys, known: Mutex::default() })
    }

    /// The card is fetched again every five minutes. While that fails, the last one stands.
    pub async fn known(&self) -> Result<Arc<Known>> {
        let mut known = self.known.lock().await;
        let latest = match known.clone() {
            Some((since, card)) if since.elapsed() < CARD_LIFE => (since, card),
            earlier => match (self.fetch().await.context(format!("cannot get the card of {}", self.url)), earlier) {
                (Ok(card), _) => (Instant::now(), Arc::new(card)),
                (Err(why), None) => return Err(why),
                (Err(why), Some((_, card))) => {
                    warn(format_args!("{why:#}"));
                    (Instant::now(), card)
                }
            },
        };
        Ok(known.insert(latest).1.clone())
    }

    fn at(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    async fn fetch(&self) -> Result<Known> {
        let get = async |url: &Url| {
            direct(self.http.get(url.clone()).header("A2A-Version", "1.0").timeout(PATIENCE).send().await)
        };
        let folder = self.url.path().trim_end_matches('/');
        let mut url = self.at(&format!("{folder}{CARD_PATH}"));
        let mut response = get(&url).await?;
        if response.status() == StatusCode::NOT_FOUND && !folder.is_empty() {
            url = self.at(CARD_PATH);
            response = get(&url).await?;
        }
        ensure!(response.status().is_success(), "{} answers {}", url.path(), response.status());
        let card: Value = serde_json::from_slice(&body(response, CARD_BYTES).await?).context("it is not JSON")?;
        let interface = card::interface(&card).context("it lists no JSONRPC interface of version 1")?;
        // The card may choose a path below `--to`, and nothing else.
        let listed = interface["url"].as_str().and_then(|url| Url::parse(url).ok()).map(|url| self.at(url.path()));
        let is_below = |url: &Url| format!("{}/", url.path()).starts_with(&format!("{folder}/"));
        let endpoint = listed.filter(is_below).unwrap_or(self.url.clone());
        let doubt = self.check(&card).err();
        Ok(Known {
            agent: card::agent(&card, url.as_str(), !self.keys.is_empty() && doubt.is_none())?,
            doubt: doubt.map(|why| format!("The card of {} is not trusted: {why}.", self.url)),
            card,
            endpoint,
        })
    }

    /// Checks the signature of the public or the extended `card`, if any keys were given.
    pub fn check(&self, card: &Value) -> Result<()> {
        if self.keys.is_empty() { Ok(()) } else { self.keys.verify(card) }
    }

    pub async fn post(&self, caller: Caller, body: Bytes) -> Result<Response> {
        let mut endpoint = self.known().await?.endpoint.clone();
        endpoint.set_query(caller.query.as_deref());
        direct(self.http.post(endpoint).headers(caller.headers).body(body).send().await)
    }

    /// A request of the proxy's own, in the name of `caller`. Returns the whole JSON-RPC response.
    pub async fn call(&self, caller: &Caller, method: &str, params: Value) -> Result<Value> {
        let (mut caller, id) = (caller.clone(), format!("counterfoil-{:016x}", rand::random::<u64>()));
        caller.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let answer = async {
            let response = self.post(caller, request.to_string().into()).await?;
            let (status, headers) = (response.status(), end_to_end(response.headers().clone()));
            let body = body(response, MESSAGE_BYTES).await?;
            let is_refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            ensure!(!is_refused, Challenge { status, headers, body });
            let answer = serde_json::from_slice::<Value>(&body).ok();
            answer
                .filter(|it| it["result"].is_object() || it["error"].is_object())
                .context(format!("it answers {status}"))
        };
        tokio::time::timeout(PATIENCE, answer).await.context("it does not answer")?
    }
}
