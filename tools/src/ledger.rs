//! The ledger's gRPC API, with an `append` that survives a restart of the ledger.

use std::{
    collections::VecDeque,
    error::Error as _,
    pin::pin,
    time::{Duration, Instant},
};

use counterfoil_audit::limits;
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, AppendRequest, GetTreeRequest, Goal, Node, Wait, ledger_client::LedgerClient},
};
use futures_util::{Stream, StreamExt, stream::FusedStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::Error;

/// How many batches are sent ahead of their responses.
const WINDOW: usize = 16;
/// How long `append` keeps trying a ledger that has gone away.
const PATIENCE: Duration = Duration::from_secs(30);

/// A connection to a ledger. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Ledger(LedgerClient<Channel>);

impl Ledger {
    /// Connects to the ledger at `url`, such as `http://127.0.0.1:7420`.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let connect = async {
            let endpoint = Endpoint::from_shared(url.to_owned())?.connect_timeout(Duration::from_secs(10));
            endpoint.http2_keep_alive_interval(Duration::from_secs(15)).connect().await
        };
        let channel = connect.await.map_err(|error| Error::unreachable("ledger", url, &error))?;
        Ok(Self(LedgerClient::new(channel).max_decoding_message_size(limits::REQUEST_BYTES)))
    }

    /// The generated client, which has every call.
    pub fn rpc(&self) -> LedgerClient<Channel> {
        self.0.clone()
    }

    /// Appends `batches` in order, and gives `answered` each with its acknowledgements. If the ledger goes away, what
    /// it had not answered is sent again, for up to 30 seconds.
    pub async fn append(
        &self,
        batches: impl Stream<Item = Vec<Event>>,
        wait: Wait,
        mut answered: impl FnMut(Vec<Event>, Vec<Ack>),
    ) -> Result<(), Error> {
        let mut requests = pin!(batches.map(|events| AppendRequest { events, wait: wait.into() }).fuse());
        let (mut open, mut failing_since) = (VecDeque::new(), None);
        loop {
            let on_answer = |events, acks| {
                failing_since = None;
                answered(events, acks);
            };
            let Err(status) = self.stream(&mut requests, &mut open, on_answer).await else { return Ok(()) };
            // A status with a source was made on this side, from a broken connection.
            let is_passing = status.code() == Code::Unavailable || status.source().is_some();
            if !is_passing || failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(status.into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn stream(
        &self,
        requests: &mut (impl FusedStream<Item = AppendRequest> + Unpin),
        open: &mut VecDeque<AppendRequest>,
        mut answered: impl FnMut(Vec<Event>, Vec<Ack>),
    ) -> Result<(), Status> {
        let (sender, later) = mpsc::unbounded_channel();
        let outgoing = tokio_stream::iter(open.clone()).chain(UnboundedReceiverStream::new(later));
        let mut responses = self.rpc().append(outgoing).await?.into_inner();
        loop {
            tokio::select! {
                Some(request) = requests.next(), if open.len() < WINDOW && !requests.is_terminated() => {
                    // A failure to send shows up in the responses.
                    drop(sender.send(request.clone()));
                    open.push_back(request);
                }
                response = responses.message(), if !open.is_empty() => {
                    let acks = response?.ok_or_else(|| Status::unavailable("the stream ended early"))?.acks;
                    let request = open.pop_front_if(|request| request.events.len() == acks.len());
                    answered(request.ok_or_else(|| Status::internal("a response does not fit its request"))?.events, acks);
                }
                else => return Ok(()),
            }
        }
    }

    /// A goal with its whole delegation tree.
    pub async fn tree(&self, goal: &str) -> Result<(Goal, Vec<Node>), Error> {
        let mut parts = self.rpc().get_tree(GetTreeRequest { goal: goal.to_owned() }).await?.into_inner();
        let (mut goal, mut nodes) = (None, Vec::new());
        while let Some(part) = parts.message().await? {
            goal = goal.or(part.goal);
            nodes.extend(part.nodes);
        }
        Ok((goal.ok_or_else(|| Error::Garbled("the tree has no goal".into()))?, nodes))
    }
}
