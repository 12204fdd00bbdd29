//! The ledger's gRPC API, with an `append`, an `authorize`, a `watch` and a `feed` that survive a restart of the ledger.

use std::{
    collections::VecDeque,
    error::Error as _,
    future::ready,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use counterfoil_proto::{
    OVERTAKEN, Timestamp,
    event::Event,
    ledger::{
        Ack, Alert, AppendRequest, AppendResponse, AuthorizeRequest, AuthorizeResponse, Change, Charge, Flight,
        GetInFlightRequest, GetLimitsRequest, GetLimitsResponse, GetReceiptRequest, GetTreeRequest, GetTreeResponse,
        GetUndoPlanRequest, Goal, Hold, ListGoalsRequest, ListHoldsRequest, ReadFeedRequest, ReadFeedResponse, Refusal,
        Wait, WatchRequest, WatchResponse, ledger_service_client::LedgerServiceClient, watch_response::Notice,
    },
    time::from_duration,
};
use counterfoil_record::{limits, too_large, validate};
use counterfoil_tls::is_loopback;
use futures_util::{Stream, StreamExt, TryStreamExt, future::select_ok, stream, stream::FusedStream};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Code, Status, Streaming,
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use crate::{Credentials, Error, FinishError, Route, guard::Guard, spool::Spool};

/// How much is sent ahead of its responses. It must cover a wait for the witnesses, even if the batches are small.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_BATCHES: usize = 1024;
/// How long `append` and `authorize` keep trying a ledger that has gone away.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long `authorize` waits for an event above its request.
const ANCESTOR_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);
/// How long one request waits for an alert. Many proxies give up after 30 seconds.
const POLL: Duration = Duration::from_secs(25);

fn is_passing(status: &Status) -> bool {
    // A status with a source was made on this side, from a broken connection.
    status.code() == Code::Unavailable || status.source().is_some()
}

/// The TLS alert by which the ledger has refused this client's certificate, if that is why a call failed.
pub(crate) fn certificate_alert(status: &Status) -> Option<String> {
    let causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.map(ToString::to_string).find(|cause| {
        let alert = cause.split_once("received fatal alert: ").map(|(_, alert)| alert).unwrap_or_default();
        ["Certificate", "UnknownCA", "AccessDenied", "DecryptError"].iter().any(|kind| alert.contains(kind))
    })
}

/// What following a goal's notices brings.
#[expect(clippy::large_enum_variant, reason = "nearly every value is a notice")]
pub(crate) enum Watched {
    Notice(WatchResponse),
    /// All earlier notices have come.
    CaughtUp,
    /// An attempt to reach the ledger has failed, and another follows.
    Away,
}

/// The generated client, with the credentials.
#[doc(hidden)]
pub type Rpc = LedgerServiceClient<InterceptedService<Route, Credentials>>;

fn endpoint(url: &str, credentials: &Credentials) -> Result<Endpoint, Error> {
    let unusable = |why: &str| Error::Settings(format!("cannot reach the ledger at {url}: {why}"));
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| unusable("that is not a URL"))?;
    match (endpoint.uri().scheme_str(), endpoint.uri().host().is_some_and(is_loopback)) {
        (Some("http"), false) if credentials.token.is_some() => {
            Err(unusable("a token is sent only over https://, or on loopback"))
        }
        (Some("http" | "https"), _) => {
            Ok(endpoint.connect_timeout(Duration::from_secs(10)).http2_keep_alive_interval(Duration::from_secs(15)))
        }
        _ => Err(unusable("its URL must start with https:// or http://")),
    }
}

/// Those of `urls`, which commas part. With somewhere else to go, one that falls silent is given up within seconds.
fn endpoints(urls: &str, credentials: &Credentials) -> Result<Vec<Endpoint>, Error> {
    let all = urls.split(',').map(|url| endpoint(url.trim(), credentials));
    let wary = |one: Endpoint| {
        one.http2_keep_alive_interval(Duration::from_secs(1)).keep_alive_timeout(Duration::from_secs(2))
    };
    all.map(|one| if urls.contains(',') { one.map(wary) } else { one }).collect()
}

/// A connection to a ledger. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Ledger {
    rpc: Rpc,
    url: Arc<str>,
    pub(crate) guard: Option<Arc<dyn Guard>>,
    pub(crate) spool: Option<Arc<Spool>>,
}

impl Ledger {
    /// The most events that a batch should have.
    #[doc(hidden)]
    pub const BATCH_EVENTS: usize = 1000;
    /// The most bytes that a batch of several events should have.
    #[doc(hidden)]
    pub const BATCH_BYTES: usize = 2 << 20;

    /// The ledger at `url`, such as `http://127.0.0.1:7420`. It is connected to when it is first needed. For a ledger with
    /// standbys, give all their URLs with commas between: calls then go to the one that leads.
    pub fn new(url: &str, credentials: Credentials) -> Result<Self, Error> {
        let channels = endpoints(url, &credentials)?.iter().map(|one| credentials.tls.channel(one)).collect();
        Ok(Self::over(channels, url, credentials))
    }

    /// The same, but fails at once if it cannot be reached.
    pub async fn connect(url: &str, credentials: Credentials) -> Result<Self, Error> {
        let endpoints = endpoints(url, &credentials)?;
        let connect = async |(at, one)| credentials.tls.connect(one).await.map(|channel| (at, channel));
        let first = select_ok(endpoints.iter().enumerate().map(connect).map(Box::pin)).await.map(|(first, _)| first);
        let (at, connected) = first.map_err(|error| Error::unreachable("ledger", url, &error))?;
        let mut channels: Vec<_> = endpoints.iter().map(|one| credentials.tls.channel(one)).collect();
        channels[at] = connected;
        Ok(Self::over(channels, url, credentials))
    }

    fn over(channels: Vec<Channel>, url: &str, credentials: Credentials) -> Self {
        let rpc = LedgerServiceClient::with_interceptor(Route::new(channels), credentials);
        Self { rpc: rpc.max_decoding_message_size(limits::REQUEST_BYTES), url: url.into(), guard: None, spool: None }
    }

    /// The same connection, for a [`Client`](crate::Client) and safeguards that keep what has no answer in `spool`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_spool(self, spool: Option<Arc<Spool>>) -> Self {
        Self { spool, ..self }
    }

    pub(crate) fn guarded_by(&self, guard: Option<Arc<dyn Guard>>) -> Self {
        Self { guard, ..self.clone() }
    }

    /// Signs what is left, ends each goal's chain of signatures, and waits until the witnesses have all that was acknowledged.
    /// It gives up once nothing has moved for `patience`. Without safeguards it does nothing.
    pub async fn finish(&self, patience: Duration) -> Result<(), FinishError> {
        let Some(guard) = &self.guard else { return Ok(()) };
        guard.finish(patience).await
    }

    fn wants_signed_acks(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.wants_signed_acks())
    }

    pub(crate) fn append_request(&self, events: Vec<Event>, wait: Wait) -> AppendRequest {
        let (signed_ack, with_records) = (self.wants_signed_acks(), self.guard.is_some());
        AppendRequest { events, wait: wait.into(), signed_ack, with_records, with_proofs: false }
    }

    /// The generated client, which has every call. It follows `tonic`'s releases, and so promises no stable interface.
    #[doc(hidden)]
    pub fn rpc(&self) -> Rpc {
        self.rpc.clone()
    }

    /// Refuses an event that no request could hold. Sent to the ledger, it would end the stream.
    #[doc(hidden)]
    pub fn fits(event: &Event) -> Result<(), Refusal> {
        match event.encoded_len() {
            size if size <= limits::REQUEST_BYTES - 2 * Self::BATCH_BYTES => Ok(()),
            size => validate(event).and(Err(too_large("record", size, "bytes", limits::RECORD_BYTES))),
        }
    }

    /// Tells a ledger that has gone away from one that answers with an error.
    pub(crate) fn blame(&self, status: Status) -> Error {
        match (is_passing(&status), status.source()) {
            (true, Some(_)) => Error::unreachable("ledger", &self.url, &status),
            (true, None) => {
                Error::Unreachable { service: "ledger", url: self.url.to_string(), why: status.message().into() }
            }
            (false, _) => status.into(),
        }
    }

    pub(crate) fn silence(&self, waited: Duration) -> Error {
        Error::Unreachable { service: "ledger", url: self.url.to_string(), why: format!("no answer in {waited:?}") }
    }

    /// Appends `batches` in order, and gives `answered` each with its acknowledgements. If the ledger goes away, what
    /// it had not answered is sent again, for up to 30 seconds.
    pub async fn append(
        &self,
        batches: impl Stream<Item = Vec<Event>>,
        wait: Wait,
        answered: impl FnMut(Vec<Event>, Vec<Ack>),
    ) -> Result<(), Error> {
        self.send(batches.map(|events| self.append_request(events, wait)), answered).await
    }

    /// [`Self::append`], which waits for the witnesses, and whose acknowledgements have their events' proofs. A batch may come back
    /// in several parts. Verify a proof with [`EventProof::verify`](crate::tlog::EventProof::verify), and compare its leaf hash.
    pub async fn append_with_proofs(
        &self,
        batches: impl Stream<Item = Vec<Event>>,
        answered: impl FnMut(Vec<Event>, Vec<Ack>),
    ) -> Result<(), Error> {
        let request =
            |part: &[Event]| AppendRequest { with_proofs: true, ..self.append_request(part.to_vec(), Wait::Witnessed) };
        let parts =
            |events: Vec<Event>| stream::iter(Vec::from_iter(events.chunks(limits::PROVEN_BATCH_EVENTS).map(request)));
        self.send(batches.flat_map(parts), answered).await
    }

    async fn send(
        &self,
        requests: impl Stream<Item = AppendRequest>,
        mut answered: impl FnMut(Vec<Event>, Vec<Ack>),
    ) -> Result<(), Error> {
        let mut requests = pin!(requests.fuse());
        let (mut open, mut failing_since) = (VecDeque::new(), None);
        loop {
            let on_answer = |events, acks| {
                failing_since = None;
                answered(events, acks);
            };
            let Err(status) = self.stream(&mut requests, &mut open, on_answer).await else { return Ok(()) };
            if !is_passing(&status) || failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(self.blame(status));
            }
            tokio::time::sleep(PAUSE).await;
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
        let mut open_bytes: usize = open.iter().map(Message::encoded_len).sum();
        loop {
            let has_room = open_bytes < WINDOW_BYTES && open.len() < WINDOW_BATCHES;
            tokio::select! {
                Some(request) = requests.next(), if has_room && !requests.is_terminated() => {
                    open_bytes += request.encoded_len();
                    // A failure to send shows up in the responses.
                    drop(sender.send(request.clone()));
                    open.push_back(request);
                }
                response = responses.message(), if !open.is_empty() => {
                    let response = response?.ok_or_else(|| Status::unavailable("the stream ended early"))?;
                    let request = open.pop_front_if(|request| request.events.len() == response.acks.len());
                    let request = request.ok_or_else(|| Status::internal("a response does not fit its request"))?;
                    open_bytes -= request.encoded_len();
                    self.guard.iter().for_each(|guard| guard.appended(&request.events, &response));
                    answered(request.events, response.acks);
                }
                else => return Ok(()),
            }
        }
    }

    /// Asks whether `request` may go ahead. It asks again for up to 30 seconds if the ledger goes away, and for 2 if an
    /// event above the request has not arrived.
    pub async fn authorize(&self, request: &Event) -> Result<AuthorizeResponse, Error> {
        let (start, signed_ack, with_records) = (Instant::now(), self.wants_signed_acks(), self.guard.is_some());
        loop {
            match self
                .rpc()
                .authorize(AuthorizeRequest { event: Some(request.clone()), signed_ack, with_records })
                .await
            {
                Err(status) if is_passing(&status) && start.elapsed() < PATIENCE => (),
                Err(status) if status.code() == Code::Aborted && start.elapsed() < ANCESTOR_PATIENCE => (),
                Err(status) if status.metadata().contains_key(OVERTAKEN) => {
                    self.recover(request).await;
                    return Err(status.into());
                }
                answer => {
                    let response = answer.map_err(|status| self.blame(status))?.into_inner();
                    return self
                        .guard
                        .iter()
                        .try_for_each(|guard| guard.decided(request, &response))
                        .map(|()| response);
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Gets the record of a `request` whose answer may have been lost, so that it is signed like any other.
    async fn recover(&self, request: &Event) {
        let Some(guard) = &self.guard else { return };
        if let Ok(response) = self.append_once(self.append_request(vec![request.clone()], Wait::Synced)).await {
            guard.recovered(request, &response);
        }
    }

    /// Sends one request on a stream of its own, with no second try.
    pub(crate) async fn append_once(&self, request: AppendRequest) -> Result<AppendResponse, Status> {
        let sent = request.events.len();
        let response = self.rpc().append(tokio_stream::once(request)).await?.into_inner().message().await?;
        let response = response.filter(|response| response.acks.len() == sent);
        response.ok_or_else(|| Status::internal("a response does not fit its request"))
    }

    /// The stops and answers of the goal with this id, or of all if it is empty, from the notice `after` that number on.
    /// It connects again for as long as it takes, and misses and repeats nothing.
    pub fn watch(&self, goal: &str, after: u64) -> impl Stream<Item = Result<WatchResponse, Error>> + use<> {
        let notice = |watched| ready(Ok(if let Watched::Notice(notice) = watched { Some(notice) } else { None }));
        self.follow(goal, after).try_filter_map(notice)
    }

    /// The ids of the branches of `goal` that are stopped now. The empty one stands for the whole goal.
    #[doc(hidden)]
    pub async fn stopped_branches(&self, goal: &str, patience: Duration) -> Result<Vec<String>, Error> {
        let earlier = self.follow(goal, 0).try_take_while(|watched| ready(Ok(!matches!(watched, Watched::CaughtUp))));
        let branches = earlier.map_ok(|watched| match watched {
            Watched::Notice(WatchResponse { notice: Some(Notice::Stop(stop)), .. }) => {
                Vec::from_iter(stop.below.into_iter().chain([stop.branch]))
            }
            _ => Vec::new(),
        });
        tokio::time::timeout(patience, branches.try_concat()).await.map_err(|_| self.silence(patience))?
    }

    pub(crate) fn follow(&self, goal: &str, after: u64) -> impl Stream<Item = Result<Watched, Error>> + use<> {
        let start = (self.rpc(), WatchRequest { goal: goal.to_owned(), after }, None::<Streaming<WatchResponse>>);
        stream::try_unfold(start, async |(mut rpc, mut request, mut open)| {
            loop {
                let was_open = open.is_some();
                let next = async {
                    let mut notices = match open.take() {
                        Some(notices) => notices,
                        None => rpc.watch(request.clone()).await?.into_inner(),
                    };
                    Ok::<_, Status>(notices.message().await?.map(|notice| (notice, notices)))
                };
                match next.await {
                    Ok(Some((notice, notices))) => {
                        request.after = notice.number;
                        let is_caught_up = matches!(notice.notice, Some(Notice::CaughtUp(_)));
                        let watched = if is_caught_up { Watched::CaughtUp } else { Watched::Notice(notice) };
                        return Ok(Some((watched, (rpc, request, Some(notices)))));
                    }
                    // The token with which it began has run out, and its file may hold the next by now.
                    Err(status) if was_open && status.code() == Code::Unauthenticated => (),
                    Err(status) if !is_passing(&status) => return Err(status.into()),
                    ended => {
                        if let Some(alert) = ended.err().as_ref().and_then(certificate_alert) {
                            let why = format!("it refuses this client's certificate ({alert})");
                            return Err(Status::unauthenticated(why).into());
                        }
                        tokio::time::sleep(PAUSE).await;
                        return Ok(Some((Watched::Away, (rpc, request, None))));
                    }
                }
            }
        })
    }

    /// The alerts of all goals, from the one `after` that cursor on. An empty cursor is the feed's start, and `now` its end. It
    /// connects again for as long as it takes, and misses and repeats nothing.
    pub fn feed(&self, after: &str) -> impl Stream<Item = Result<Alert, Error>> + use<> {
        // The first request does not wait. If it broke off, `now` would mean a later place the next time.
        let pages =
            stream::try_unfold((self.clone(), after.to_owned(), Duration::ZERO), async |(ledger, after, wait)| {
                loop {
                    match ledger.feed_page(&after, wait).await {
                        Err(Error::Unreachable { .. }) => tokio::time::sleep(PAUSE).await,
                        page => return page.map(|page| Some((page.alerts, (ledger, page.cursor, POLL)))),
                    }
                }
            });
        pages.map_ok(|alerts| stream::iter(alerts).map(Ok)).try_flatten()
    }

    /// The next alerts `after` a cursor, in one request. If there are none, it waits for one, for up to a minute.
    pub async fn feed_page(&self, after: &str, wait: Duration) -> Result<ReadFeedResponse, Error> {
        let request = ReadFeedRequest { after: after.into(), page_size: 0, wait: Some(from_duration(wait)) };
        Ok(self.rpc().read_feed(request).await.map_err(|status| self.blame(status))?.into_inner())
    }

    /// A goal's delegation tree with its findings and its score. `branch` is as in [`GetTreeRequest`].
    pub async fn tree(&self, goal: &str, branch: &str) -> Result<GetTreeResponse, Error> {
        let mut parts = self
            .rpc()
            .get_tree(GetTreeRequest { goal: goal.into(), branch: branch.into() })
            .await
            .map_err(|status| self.blame(status))?
            .into_inner();
        let mut whole = parts
            .message()
            .await
            .map_err(|status| self.blame(status))?
            .ok_or_else(|| Error::Garbled("the tree has no parts".into()))?;
        while let Some(part) = parts.message().await.map_err(|status| self.blame(status))? {
            whole.nodes.extend(part.nodes);
            whole.findings.extend(part.findings);
            whole.unknown.extend(part.unknown);
        }
        Ok(whole)
    }

    /// The receipt of a goal or a branch.
    pub async fn receipt(&self, goal: &str, branch: &str) -> Result<Vec<Charge>, Error> {
        let parts = self
            .rpc()
            .get_receipt(GetReceiptRequest { goal: goal.into(), branch: branch.into() })
            .await
            .map_err(|status| self.blame(status))?;
        parts.into_inner().map_ok(|part| part.lines).try_concat().await.map_err(|status| self.blame(status))
    }

    /// The undo plan of a goal or a branch.
    pub async fn undo_plan(&self, goal: &str, branch: &str) -> Result<Vec<Change>, Error> {
        let parts = self
            .rpc()
            .get_undo_plan(GetUndoPlanRequest { goal: goal.into(), branch: branch.into() })
            .await
            .map_err(|status| self.blame(status))?;
        parts.into_inner().map_ok(|part| part.changes).try_concat().await.map_err(|status| self.blame(status))
    }

    /// What was in flight in a goal or a branch. `at` is as in [`GetInFlightRequest`].
    pub async fn in_flight(&self, goal: &str, branch: &str, at: Option<Timestamp>) -> Result<Vec<Flight>, Error> {
        let parts = self
            .rpc()
            .get_in_flight(GetInFlightRequest { goal: goal.into(), branch: branch.into(), at })
            .await
            .map_err(|status| self.blame(status))?;
        parts.into_inner().map_ok(|part| part.work).try_concat().await.map_err(|status| self.blame(status))
    }

    /// The ceilings, bans and prices that are in force.
    pub async fn limits(&self) -> Result<GetLimitsResponse, Error> {
        Ok(self.rpc().get_limits(GetLimitsRequest {}).await.map_err(|status| self.blame(status))?.into_inner())
    }

    /// The goals that fit `request`, from all its pages.
    #[doc(hidden)]
    pub async fn all_goals(&self, request: ListGoalsRequest) -> Result<Vec<Goal>, Error> {
        let (mut goals, mut request) = (Vec::new(), ListGoalsRequest { page_size: 1000, ..request });
        loop {
            let page = self.rpc().list_goals(request.clone()).await?.into_inner();
            goals.extend(page.goals);
            if page.next_page_token.is_empty() {
                return Ok(goals);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Every legal hold and incident that has not been lifted.
    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        let (mut holds, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = self
                .rpc()
                .list_holds(ListHoldsRequest { page_token, page_size: 0 })
                .await
                .map_err(|status| self.blame(status))?
                .into_inner();
            holds.extend(page.holds);
            if page.next_page_token.is_empty() {
                return Ok(holds);
            }
            page_token = page.next_page_token;
        }
    }
}
