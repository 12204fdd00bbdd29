//! A witness's HTTP routes, for one ledger.

use std::{ops::Range, time::Duration};

use counterfoil_tlog::{EventProof, GoalKey, Hash, SignedCheckpoint, merkle::Frontier, origin_hash, parse_hash_lines};
use counterfoil_tls::ClientTls;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Error;

const ANSWER_BYTES: usize = 5 << 20;

/// A goal as a witness knows it.
#[doc(hidden)]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WitnessedGoal {
    /// Its key, in hexadecimal.
    pub key: String,
    /// How many events it has.
    pub events: u64,
    /// When the witness first saw it.
    pub first_seen: Timestamp,
    /// The indexes of the events that it gained from `grown_since` to `grown_until`, if the query had either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gained: Option<Range<u64>>,
}

/// A page of goals.
#[doc(hidden)]
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct WitnessedGoals {
    /// The goals.
    pub goals: Vec<WitnessedGoal>,
    /// Empty on the last page.
    pub next_page_token: String,
}

/// One witness's view of one ledger. Where a method takes an optional goal, `None` means the root log.
#[derive(Clone, Debug)]
pub struct Witness {
    client: reqwest::Client,
    url: String,
    origin: String,
}

impl Witness {
    /// The most leaves that one request may ask for.
    pub(crate) const MAX_LEAVES: u64 = 4096;

    /// The witness at `url`, asked about the ledger named `origin`.
    pub fn new(url: &str, origin: &str, tls: &ClientTls) -> Result<Self, Error> {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            return Err(Error::Settings(format!(
                "cannot reach the witness at {url}: its URL must start with https:// or http://"
            )));
        }
        let client = tls.http().timeout(Duration::from_secs(10)).build();
        let client = client.map_err(|error| Error::unreachable("witness", url, &error))?;
        Ok(Self { client, url: url.trim_end_matches('/').to_owned(), origin: origin.to_owned() })
    }

    /// Where it answers.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The name of the ledger about which it is asked.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The text of a policy with the ledger's keys as the witness was given them, and its own key as the quorum.
    pub async fn policy(&self) -> Result<String, Error> {
        self.get(None, "policy").await
    }

    /// The latest checkpoint that it cosigned, or a fresh goal checkpoint.
    pub async fn checkpoint(&self, goal: Option<GoalKey>) -> Result<SignedCheckpoint, Error> {
        Ok(self.get(goal, "checkpoint").await?.parse()?)
    }

    /// The proof of an event, under the earliest checkpoint that covers it and has at least the size `from`.
    pub async fn proof(&self, goal: GoalKey, index: u64, from: u64) -> Result<EventProof, Error> {
        Ok(self.get(Some(goal), &format!("proof/{index}?from={from}")).await?.parse()?)
    }

    /// The root that a tree had at `size`.
    pub async fn root(&self, goal: Option<GoalKey>, size: u64) -> Result<Hash, Error> {
        Ok(self.get(goal, &format!("root/{size}")).await?.trim_end().parse()?)
    }

    /// The consistency proof between two sizes of a tree.
    pub async fn consistency(&self, goal: Option<GoalKey>, old: u64, new: u64) -> Result<Vec<Hash>, Error> {
        Ok(parse_hash_lines(&self.get(goal, &format!("consistency/{old}/{new}")).await?)?)
    }

    /// Some leaf hashes of a goal, and the root that they make with what came before them.
    pub(crate) async fn leaves(&self, goal: GoalKey, range: Range<u64>) -> Result<(Vec<Hash>, Hash), Error> {
        let lines = self.get(Some(goal), &format!("leaves/{}/{}", range.start, range.end)).await?;
        let mut peaks = lines.lines().map(str::parse).collect::<Result<Vec<Hash>, _>>()?;
        let leaves = peaks.split_off(peaks.len().saturating_sub((range.end - range.start) as usize));
        let frontier = Frontier::of(range.start, peaks).filter(|_| leaves.len() as u64 == range.end - range.start);
        let mut frontier = frontier.ok_or_else(|| Error::Garbled("it has too many hashes, or too few".into()))?;
        leaves.iter().for_each(|leaf| frontier.push(*leaf, |_, _| ()));
        Ok((leaves, frontier.root()))
    }

    /// A page of goals. `query` has the route's parameters, such as `since` and `page_token`.
    #[doc(hidden)]
    pub async fn goals(&self, query: &[(&str, String)]) -> Result<WitnessedGoals, Error> {
        let page = self.fetch(self.request(None, "goals").query(query)).await?;
        serde_json::from_str(&page).map_err(|why| Error::Garbled(why.to_string()))
    }

    /// The attempts to have another history cosigned that it has refused, as docs/formats.md describes them.
    pub async fn alarms(&self) -> Result<Vec<serde_json::Value>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            alarms: Vec<serde_json::Value>,
        }
        let answer = serde_json::from_str::<Answer>(&self.get(None, "alarms").await?);
        answer.map(|answer| answer.alarms).map_err(|why| Error::Garbled(why.to_string()))
    }

    /// The push that it refused with the alarm `id`, as protobuf, if there was one.
    pub async fn alarm_push(&self, id: &str) -> Result<Option<Vec<u8>>, Error> {
        let id = percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC);
        match self.fetch_bytes(self.request(None, &format!("alarms/{id}/push"))).await {
            Err(Error::Witness { status: 404, .. }) => Ok(None),
            push => push.map(Some),
        }
    }

    async fn get(&self, goal: Option<GoalKey>, route: &str) -> Result<String, Error> {
        self.fetch(self.request(goal, route)).await
    }

    fn request(&self, goal: Option<GoalKey>, route: &str) -> reqwest::RequestBuilder {
        let goal = goal.map(|goal| format!("goal/{goal}/")).unwrap_or_default();
        self.client.get(format!("{}/{}/{goal}{route}", self.url, origin_hash(&self.origin).hex()))
    }

    async fn fetch(&self, request: reqwest::RequestBuilder) -> Result<String, Error> {
        String::from_utf8(self.fetch_bytes(request).await?).map_err(|why| Error::Garbled(why.to_string()))
    }

    async fn fetch_bytes(&self, request: reqwest::RequestBuilder) -> Result<Vec<u8>, Error> {
        let unreachable = |error| Error::unreachable("witness", &self.url, &error);
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES {
                return Err(Error::Garbled(format!("it is longer than {ANSWER_BYTES} bytes")));
            }
        }
        match response.status() {
            status if status.is_success() => Ok(body),
            status => Err(Error::Witness {
                status: status.as_u16(),
                message: format!("{:.300}", String::from_utf8_lossy(&body).trim_end()),
            }),
        }
    }
}
