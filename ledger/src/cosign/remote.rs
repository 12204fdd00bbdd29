//! The two ways to talk to a witness: a push over gRPC to one that checks goals, and `add-checkpoint` to any other.

use std::{error::Error as _, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use counterfoil_forest::{Error, Forest, Mark};
use counterfoil_tlog::{AddCheckpoint, GoalKey, PolicyWitness, Signature, SignedCheckpoint, parse_decimal};
use counterfoil_tls::ClientTls;
use counterfoil_witness_proto::{
    Growth, MAX_PUSH_HEADS, MAX_PUSH_LEAVES, Position, PushRequest, push_response,
    witness_service_client::WitnessServiceClient,
};
use reqwest::StatusCode;
use tokio::time::timeout;
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};

use crate::Ledger;

const CONNECT: Duration = Duration::from_secs(5);
const ANSWER: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 128 << 10;
const ALARMS_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Remote {
    url: String,
    http: reqwest::Client,
    /// For a witness that checks goals.
    grpc: Option<WitnessServiceClient<Channel>>,
}

/// What a witness says. None of it has been checked.
pub(super) enum Answer {
    /// Its signature lines.
    Cosigned(String),
    /// It stored the push, and is not yet back at what it had signed before it was restored.
    Unsigned,
    /// It is at another size, with this checkpoint if it says.
    Conflict { size: u64, checkpoint: Option<String> },
    /// The checkpoint does not continue what it has.
    Refused(String),
}

impl Remote {
    pub fn new(witness: &PolicyWitness, url: &str, tls: &ClientTls) -> Result<Self> {
        ensure!(url.starts_with("http://") || url.starts_with("https://"), "it must start with https:// or http://");
        let endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(CONNECT);
        let grpc = witness
            .checks_goals()
            .then(|| WitnessServiceClient::new(tls.channel(&endpoint)).max_decoding_message_size(ANSWER_BYTES));
        Ok(Self { url: url.trim_end_matches('/').to_owned(), http: http_client(tls)?, grpc })
    }

    /// Asks a witness that is at `old` to cosign the checkpoint at `target`, or one on the way if that is too far.
    pub async fn send(&mut self, ledger: &Arc<Ledger>, old: u64, target: u64) -> Result<(Mark, Answer)> {
        if let Some(client) = &mut self.grpc {
            let (mark, request) = ledger.with(move |ledger, forest| push(ledger, forest, old, target)).await?;
            let answer = match timeout(ANSWER, client.push(request)).await?.map(|response| response.into_inner().result)
            {
                Ok(Some(push_response::Result::Cosignature(lines))) => Answer::Cosigned(lines),
                Ok(Some(push_response::Result::Unsigned(_))) => Answer::Unsigned,
                Ok(Some(push_response::Result::Conflict(Position { size, checkpoint }))) => {
                    Answer::Conflict { size, checkpoint: Some(checkpoint) }
                }
                Ok(None) => bail!("its answer is empty"),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    Answer::Refused(status.message().to_owned())
                }
                Err(status) => {
                    let causes = std::iter::successors(status.source(), |&error| error.source());
                    bail!(
                        "{:?}: {:.300}",
                        status.code(),
                        causes.last().map_or(status.message().into(), ToString::to_string)
                    )
                }
            };
            return Ok((mark, answer));
        }
        let (mark, request) = ledger.with(move |ledger, forest| add_checkpoint(ledger, forest, old, target)).await?;
        let answer =
            match fetch(self.http.post(format!("{}/add-checkpoint", self.url)).body(request.to_string()), ANSWER_BYTES)
                .await?
            {
                (StatusCode::OK, lines) => Answer::Cosigned(lines),
                (StatusCode::CONFLICT, size) => {
                    Answer::Conflict { size: parse_decimal("size", size.trim_end())?, checkpoint: None }
                }
                (StatusCode::UNPROCESSABLE_ENTITY, why) => Answer::Refused(why),
                (status, why) => bail!("{status}: {:.300}", why.trim_end()),
            };
        Ok((mark, answer))
    }

    /// What it says of each attempt to change history that it has refused, if it will say.
    pub async fn alarms(&self, origin: &str) -> Option<Vec<String>> {
        let request = self.http.get(format!("{}/{}/alarms", self.url, counterfoil_tlog::origin_hash(origin).hex()));
        let answer: serde_json::Value = serde_json::from_str(&fetch(request, ALARMS_BYTES).await.ok()?.1).ok()?;
        answer["alarms"].as_array()?.iter().map(|alarm| alarm["message"].as_str().map(str::to_owned)).collect()
    }

    /// The latest checkpoint that it cosigned, if it will say.
    pub async fn checkpoint(&self, origin: &str) -> Option<String> {
        let request = self.http.get(format!("{}/{}/checkpoint", self.url, counterfoil_tlog::origin_hash(origin).hex()));
        fetch(request, ANSWER_BYTES).await.ok().map(|(_, body)| body)
    }
}

/// Asks the witness at `url` for the largest tree that it has seen for `goal`. The answer is not checked.
pub(crate) async fn goal_checkpoint(ledger: &Ledger, url: &str, goal: GoalKey) -> Result<SignedCheckpoint> {
    let (url, origin) = (url.trim_end_matches('/'), counterfoil_tlog::origin_hash(&ledger.origin).hex());
    match fetch(http_client(&ledger.witness_tls)?.get(format!("{url}/{origin}/goal/{goal}/checkpoint")), ANSWER_BYTES)
        .await?
    {
        (StatusCode::OK, note) => Ok(note.parse()?),
        (status, why) => bail!("{status}: {:.200}", why.trim_end()),
    }
}

/// A witness is reached where the policy says, and cannot send the ledger elsewhere.
fn http_client(tls: &ClientTls) -> reqwest::Result<reqwest::Client> {
    tls.http().connect_timeout(CONNECT).timeout(ANSWER).build()
}

async fn fetch(request: reqwest::RequestBuilder, most: usize) -> Result<(StatusCode, String)> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= most, "its answer is longer than {most} bytes");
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
