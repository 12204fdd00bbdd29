//! A witness on the network: a push goes over gRPC, and all else over plain HTTP.

use std::{error::Error as _, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use counterfoil_tlog::{AddCheckpoint, GoalKey, SignedCheckpoint, origin_hash, parse_decimal};
use counterfoil_tls::ClientTls;
use counterfoil_witness_proto::{PushRequest, witness_service_client::WitnessServiceClient};
use futures_util::{FutureExt, future::BoxFuture};
use reqwest::{StatusCode, header::HeaderMap};
use serde::Deserialize;
use tokio::time::timeout;
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};

use super::remote::{Answer, Remote};
use crate::retry_after::retry_after;

const CONNECT: Duration = Duration::from_secs(5);
const ANSWER: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 128 << 10;
const ALARMS_BYTES: usize = 4 << 20;
/// The wait after a 429 that names none.
const TOO_MANY_REQUESTS: Duration = Duration::from_secs(10);
const OTHER_ROOT: &str = "it has another root at the size that the ledger goes on from";

struct Connection {
    url: String,
    /// The URL below which it answers for the ledger's origin.
    own_url: String,
    http: reqwest::Client,
    grpc: WitnessServiceClient<Channel>,
}

/// The way to the witness at `url`, which is reached there and cannot send the ledger elsewhere. Nothing is asked of it yet.
pub(crate) fn connect(url: &str, origin: &str, tls: &ClientTls) -> Result<Arc<dyn Remote>> {
    ensure!(url.starts_with("http://") || url.starts_with("https://"), "it must start with https:// or http://");
    let endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(CONNECT);
    let url = url.trim_end_matches('/').to_owned();
    Ok(Arc::new(Connection {
        own_url: format!("{url}/{}", origin_hash(origin).hex()),
        url,
        http: tls.http().connect_timeout(CONNECT).timeout(ANSWER).build()?,
        grpc: WitnessServiceClient::new(tls.channel(&endpoint)).max_decoding_message_size(ANSWER_BYTES),
    }))
}

impl Remote for Connection {
    fn push(&self, request: PushRequest) -> BoxFuture<'_, Result<Answer>> {
        async move {
            match timeout(ANSWER, self.grpc.clone().push(request)).await? {
                Ok(response) => Ok(response.into_inner().result.context("its answer is empty")?.into()),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    Ok(Answer::Refused(status.message().into()))
                }
                Err(status) if let Some(wait) = retry_after(status.metadata().as_ref()) => Ok(Answer::RetryAfter(wait)),
                Err(status) => {
                    let causes = std::iter::successors(status.source(), |&error| error.source());
                    let cause = causes.last().map_or(status.message().into(), ToString::to_string);
                    bail!("{:?}: {cause:.300}", status.code())
                }
            }
        }
        .boxed()
    }

    fn add_checkpoint(&self, request: AddCheckpoint) -> BoxFuture<'_, Result<Answer>> {
        async move {
            let post = self.http.post(format!("{}/add-checkpoint", self.url)).body(request.to_string());
            let response = post.send().await?;
            if let Some(wait) = asked_to_wait(response.status(), response.headers()) {
                return Ok(Answer::RetryAfter(wait));
            }
            Ok(match read(response, ANSWER_BYTES).await? {
                (StatusCode::OK, lines) => Answer::Cosigned(lines),
                // Witnesses report two roots for one size as a conflict: with no size, or with the one that was sent.
                (StatusCode::CONFLICT, body) if body.trim().is_empty() => Answer::Refused(OTHER_ROOT.into()),
                (StatusCode::CONFLICT, size) => match parse_decimal("size", size.trim_end())? {
                    size if size == request.old_size && size > 0 => Answer::Refused(OTHER_ROOT.into()),
                    size => Answer::Conflict { size, checkpoint: None },
                },
                (StatusCode::UNPROCESSABLE_ENTITY, why) => Answer::Refused(why),
                (status, why) => bail!("{status}: {:.300}", why.trim_end()),
            })
        }
        .boxed()
    }

    fn checkpoint(&self) -> BoxFuture<'_, Result<String>> {
        self.get("checkpoint".into(), ANSWER_BYTES).boxed()
    }

    fn goal_checkpoint(&self, goal: GoalKey) -> BoxFuture<'_, Result<SignedCheckpoint>> {
        async move { Ok(self.get(format!("goal/{goal}/checkpoint"), ANSWER_BYTES).await?.parse()?) }.boxed()
    }

    fn alarms(&self) -> BoxFuture<'_, Result<Vec<String>>> {
        #[derive(Deserialize)]
        struct Alarms {
            alarms: Vec<Alarm>,
        }
        #[derive(Deserialize)]
        struct Alarm {
            message: String,
        }
        async move {
            let Alarms { alarms } = serde_json::from_str(&self.get("alarms".into(), ALARMS_BYTES).await?)?;
            Ok(alarms.into_iter().map(|alarm| alarm.message).collect())
        }
        .boxed()
    }
}

impl Connection {
    async fn get(&self, route: String, most: usize) -> Result<String> {
        match read(self.http.get(format!("{}/{route}", self.own_url)).send().await?, most).await? {
            (StatusCode::OK, body) => Ok(body),
            (status, why) => bail!("{status}: {:.200}", why.trim_end()),
        }
    }
}

fn asked_to_wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    match status {
        // These say something about the log's history, which must not be missed.
        StatusCode::OK | StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => None,
        StatusCode::TOO_MANY_REQUESTS => retry_after(headers).or(Some(TOO_MANY_REQUESTS)),
        _ => retry_after(headers),
    }
}

async fn read(mut response: reqwest::Response, most: usize) -> Result<(StatusCode, String)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= most, "its answer is longer than {most} bytes");
    }
    Ok((response.status(), String::from_utf8(body)?))
}
