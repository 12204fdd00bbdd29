//! One attempt to hand a message to an address.

use std::time::Duration;

use anyhow::Result;
use counterfoil_tls::ClientTls;
use reqwest::{Response, StatusCode, header::CONTENT_TYPE};
use url::Url;

use super::{message::Message, sign::Secrets};
use crate::retry_after::retry_after;

const CONNECTING: Duration = Duration::from_secs(5);
const ANSWERING: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// So much of an answer is read, so that its connection can serve again.
const ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Address {
    url: Url,
    secrets: Secrets,
    http: reqwest::Client,
}

pub(super) struct Failure {
    /// It has nothing of the URL or of the answer's body, which may repeat the URL.
    pub why: String,
    /// Whether the address has asked for fewer messages, so that sending another one would not help.
    pub is_busy: bool,
    /// How long the address has asked to be left alone.
    pub retry_after: Duration,
}

impl Address {
    pub fn new(url: Url, secrets: Secrets, tls: &ClientTls) -> Result<Self> {
        let http = tls.http().user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")));
        Ok(Self { url, secrets, http: http.connect_timeout(CONNECTING).timeout(ANSWERING).build()? })
    }

    /// Posts `message` at so many `seconds` since 1970.
    pub async fn post(&self, Message { id, body }: &Message, seconds: u64) -> Result<(), Failure> {
        let mut request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
        if let Some(signature) = self.secrets.sign(id, seconds, body) {
            request = request.header("webhook-signature", signature);
        }
        let response = request.body(body.clone()).send().await.map_err(|error| self.unanswered(error))?;
        let (status, retry_after) =
            (response.status(), retry_after(response.headers()).unwrap_or_default().min(LONGEST_RETRY_AFTER));
        drain(response).await;
        if status.is_success() {
            return Ok(());
        }
        let is_busy = status == StatusCode::TOO_MANY_REQUESTS || !retry_after.is_zero();
        Err(Failure { why: format!("it answers {status}"), is_busy, retry_after })
    }

    fn unanswered(&self, error: reqwest::Error) -> Failure {
        let why = format!("{:#}", anyhow::Error::from(error.without_url()));
        let why = self.url.host_str().map_or_else(|| why.clone(), |host| why.replace(host, "HOST"));
        Failure { why, is_busy: false, retry_after: Duration::ZERO }
    }
}

async fn drain(mut response: Response) {
    let mut bytes = 0;
    while bytes <= ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes += chunk.len();
    }
}
