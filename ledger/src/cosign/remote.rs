//! The two ways to talk to a witness: a push over gRPC to one that checks goals, and `add-checkpoint` to any other.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use counterfoil_forest::{Error, Forest, Mark};
use counterfoil_tlog::{AddCheckpoint, GoalKey, Hash, PolicyWitness, Signature, SignedCheckpoint, parse_decimal};
use counterfoil_witness_proto::{
    Growth, MAX_PUSH_HEADS, MAX_PUSH_LEAVES, PushRequest, push_response, witness_client::WitnessClient,
};
use reqwest::{StatusCode, redirect};
use tonic::transport::{Channel, Endpoint};

use crate::Ledger;

const CONNECT: Duration = Duration::from_secs(5);
const ANSWER: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 128 << 10;

pub(super) enum Remote {
    Goals(WitnessClient<Channel>),
    Plain { client: reqwest::Client, url: String },
}

pub(super) enum Answer {
    /// Signature lines, not yet checked.
    Cosigned(String),
    /// The witness says that it is at another size.
    Conflict { size: u64 },
}

impl Remote {
    pub fn new(witness: &PolicyWitness, url: &str) -> Result<Self> {
        ensure!(
            url.starts_with("http://"),
            "it must start with http://; reach a witness that needs TLS through a local proxy"
        );
        let endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(CONNECT).timeout(ANSWER);
        Ok(if witness.checks_goals() {
            Self::Goals(WitnessClient::new(endpoint.connect_lazy()).max_decoding_message_size(ANSWER_BYTES))
        } else {
            Self::Plain { client: http_client()?, url: url.trim_end_matches('/').to_owned() }
        })
    }

    /// Asks a witness that is at `old` to cosign the checkpoint at `target`, or one on the way if that is too far.
    pub async fn send(&mut self, ledger: &Arc<Ledger>, old: u64, target: u64) -> Result<(Mark, Answer)> {
        match self {
            Self::Goals(client) => {
                let (mark, request) = ledger.with(move |ledger, forest| push(ledger, forest, old, target)).await?;
                let response = client
                    .push(request)
                    .await
                    .map_err(|status| anyhow!("{:?}: {}", status.code(), status.message()))?;
                Ok(match response.into_inner().result.context("its answer is empty")? {
                    push_response::Result::Cosignature(lines) => (mark, Answer::Cosigned(lines)),
                    push_response::Result::Conflict(position) => (mark, Answer::Conflict { size: position.size }),
                })
            }
            Self::Plain { client, url } => {
                let (mark, request) =
                    ledger.with(move |ledger, forest| add_checkpoint(ledger, forest, old, target)).await?;
                match fetch(client.post(format!("{url}/add-checkpoint")).body(request.to_string())).await? {
                    (StatusCode::OK, lines) => Ok((mark, Answer::Cosigned(lines))),
                    (StatusCode::CONFLICT, size) => {
                        Ok((mark, Answer::Conflict { size: parse_decimal("size", size.trim_end())? }))
                    }
                    (status, why) => bail!("{status}: {:.200}", why.trim_end()),
                }
            }
        }
    }
}

/// Asks the witness at `url` for the largest tree that it has seen for `goal`. The answer is not checked.
pub(crate) async fn goal_checkpoint(url: &str, origin: &str, goal: GoalKey) -> Result<SignedCheckpoint> {
    let (url, origin) = (url.trim_end_matches('/'), Hash::of(&[origin.as_bytes()]).hex());
    match fetch(http_client()?.get(format!("{url}/{origin}/goal/{goal}/checkpoint"))).await? {
        (StatusCode::OK, note) => Ok(note.parse()?),
        (status, why) => bail!("{status}: {:.200}", why.trim_end()),
    }
}

/// A witness is reached where the policy says, and cannot send the ledger elsewhere.
fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT)
        .timeout(ANSWER)
        .build()
}

async fn fetch(request: reqwest::RequestBuilder) -> Result<(StatusCode, String)> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= ANSWER_BYTES, "its answer is longer than {ANSWER_BYTES} bytes");
    }
    Ok((response.status(), String::from_utf8(body)?))
}

fn add_checkpoint(
    ledger: &Ledger,
    forest: &Forest,
    old_size: u64,
    target: u64,
) -> Result<(Mark, AddCheckpoint), Error> {
    let mark = forest.mark_at_or_before(target)?;
    let request = AddCheckpoint {
        old_size,
        proof: forest.log().consistency(old_size, mark.size)?,
        checkpoint: ledger.sign(&mark),
    };
    Ok((mark, request))
}

fn push(ledger: &Ledger, forest: &Forest, old_size: u64, target: u64) -> Result<(Mark, PushRequest), Error> {
    let mark = reachable(forest, old_size, target)?;
    let growth = |(head, birth)| {
        let leaves = Bytes::copy_from_slice(forest.added_by(&head, birth)?.leaf_bytes());
        Ok(Growth { head: Bytes::copy_from_slice(&head.encode()), leaves })
    };
    let growths = forest.heads(old_size..mark.size)?.into_iter().map(growth).collect::<Result<_, Error>>()?;
    let signed = ledger.sign(&mark);
    let mut request = PushRequest { old_size, growths, checkpoint: signed.to_string(), signature: String::new() };
    let statement = request.statement(signed.claim());
    request.signature = ledger.keys.iter().map(|key| Signature::to_string(&key.sign(&statement))).collect();
    Ok((mark, request))
}

/// A checkpoint on the way from `old` to `target` that one push can reach. The next one always can be.
fn reachable(forest: &Forest, old: u64, target: u64) -> Result<Mark, Error> {
    let (leaves, mut heads) = (forest.mark_at_or_before(old)?.leaves, (target - old).min(MAX_PUSH_HEADS as u64));
    loop {
        let mark = forest.mark_at_or_before(old + heads)?;
        if mark.size == old && target > old {
            return Ok(forest.mark_at_or_after(old + 1)?.unwrap_or(mark));
        }
        if mark.leaves - leaves <= MAX_PUSH_LEAVES as u64 {
            return Ok(mark);
        }
        heads /= 2;
    }
}
