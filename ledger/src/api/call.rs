//! One request: the calls whose outcome depends on who makes them, for gRPC and HTTP alike.

use std::{
    slice::from_ref,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::http::{Extensions, Method};
use counterfoil_proto::{Timestamp, event::event::Kind, ledger::*};
use counterfoil_record::Sender;
use counterfoil_service::Allowance;
use counterfoil_tlog::GoalKey;
use counterfoil_tls::ServerTls;
use futures_util::{Stream, TryStreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Editing, Turns, acknowledge::sign_decision};
use crate::{
    Cause, Custody, Intake, Ledger, Reader, RequestError,
    access::{Access, Caller},
    control::Control,
    core::Replica,
    error::no_such_goal,
};

/// How often the credential of a quiet `Watch` is checked again.
const RECHECK: Duration = Duration::from_secs(2);
const MAY_BE_REVOKED: &str = "the ledger cannot reach its bucket; what was not acknowledged can be sent again";

/// What every handler is given. Its ledger is private, so a handler reaches goals only through a [`Call`].
#[derive(Clone)]
pub(crate) struct Api {
    ledger: Ledger,
    turns: Arc<Turns>,
    editing: Arc<Editing>,
    pub access: Arc<Access>,
    tls: Option<Arc<ServerTls>>,
    stopping: CancellationToken,
}

/// The ledger as one caller has it. The reader, the intake and the custody find only the goals of that caller's groups.
#[derive(Clone)]
pub(crate) struct Call {
    pub replica: Arc<Replica>,
    pub reader: Arc<Reader>,
    /// These two stamp the caller on what they record.
    pub intake: Intake,
    pub custody: Custody,
    pub turns: Arc<Turns>,
    pub editing: Arc<Editing>,
    pub caller: Arc<Caller>,
    pub allowance: Allowance,
    /// Whether it came as `HEAD`, so that its answer is dropped.
    pub is_head: bool,
    pub access: Arc<Access>,
    pub stopping: CancellationToken,
    tls: Option<Arc<ServerTls>>,
}

fn timestamp(time: SystemTime) -> Option<Timestamp> {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs().try_into().ok()?;
    jiff::Timestamp::from_second(seconds).ok().map(Into::into)
}

impl Api {
    pub fn new(ledger: Ledger, access: Arc<Access>, tls: Option<Arc<ServerTls>>, stopping: CancellationToken) -> Self {
        Self { ledger, turns: Arc::default(), editing: Arc::default(), access, tls, stopping }
    }

    /// Why the ledger takes no events at present.
    pub fn trouble(&self) -> Option<&'static str> {
        self.ledger.trouble()
    }

    pub fn reader_for(&self, caller: &Caller) -> Arc<Reader> {
        self.ledger.reader.within(caller.groups.clone())
    }

    pub(crate) fn call(&self, extensions: &Extensions) -> Result<Call, Status> {
        let found = extensions.get::<Arc<Caller>>().zip(extensions.get::<Allowance>());
        let (caller, allowance) = found.ok_or_else(|| Status::internal("the request has not passed the guard"))?;
        let reader = self.reader_for(caller);
        let intake = self.ledger.intake.of(caller.sender.clone(), caller.groups.clone());
        let intake = if caller.may_be_revoked { intake.refusing(MAY_BE_REVOKED) } else { intake };
        Ok(Call {
            replica: self.ledger.replica.clone(),
            custody: self.ledger.custody.of(reader.clone(), intake.clone()),
            reader,
            intake,
            turns: self.turns.clone(),
            editing: self.editing.clone(),
            caller: caller.clone(),
            allowance: allowance.clone(),
            is_head: extensions.get::<Method>() == Some(&Method::HEAD),
            access: self.access.clone(),
            stopping: self.stopping.clone(),
            tls: self.tls.clone(),
        })
    }
}

impl Call {
    /// A person's text, which one of the ledger's own events is to hold as `field`, without its secrets.
    fn redact(&self, field: &str, text: String) -> String {
        self.replica.secrets.remove_from_text(field, text)
    }

    pub async fn authorize(&self, request: AuthorizeRequest) -> Result<AuthorizeResponse, Status> {
        let (event, signed_ack) = (request.event.unwrap_or_default(), request.signed_ack);
        if signed_ack {
            self.reader.check_may_promise()?;
        }
        let (_held, goal) = (self.allowance.hold(event.encoded_len())?, GoalKey::of(&event.goal));
        let mut response = self.intake.authorize(event, request.with_records || signed_ack).await?;
        if signed_ack {
            response.signed_ack = sign_decision(&self.replica, goal, &response).await?;
        }
        Ok(response)
    }

    /// A person is no writer, and can add only a signature, to a goal that they can read.
    pub async fn sign(&self, request: SignRequest) -> Result<SignResponse, Status> {
        let event = request.event.filter(|event| matches!(event.kind, Some(Kind::Signed(_))));
        let event = event.ok_or_else(|| Status::invalid_argument("event: must be of the kind signed"))?;
        let found = self.reader.find_latest(&GoalKey::of(&event.goal).exact()).await;
        found.map_err(|why| if why.cause == Cause::NotFound { no_such_goal(&event.goal) } else { why })?;
        let person = Sender { name: self.caller.sender.name.clone(), ..Sender::default() };
        let intake = self.intake.of(Arc::new(person), self.caller.groups.clone());
        let mut batch = intake.arrivals(1, 0);
        batch.push(Ok(event));
        match intake.submit(batch).await.synced().await?.0.pop().and_then(|ack| ack.result) {
            Some(ack::Result::Stored(stored)) => Ok(SignResponse { index: stored.index }),
            Some(ack::Result::Refusal(refusal)) => Err(RequestError::from(refusal).into()),
            None => Err(Status::internal("the signature got no answer")),
        }
    }

    pub async fn answer(&self, request: AnswerRequest) -> Result<AnswerResponse, Status> {
        self.reader.check_names(from_ref(&request.goal)).await?;
        let request = Arc::new(AnswerRequest {
            by: self.caller.by(request.by)?,
            reason: self.redact("reason", request.reason),
            ..request
        });
        Ok(self.intake.run(request.encoded_len(), move |transaction| transaction.answer(&request)).await?)
    }

    pub async fn stop(&self, request: StopRequest) -> Result<StopResponse, Status> {
        self.reader.check_names(from_ref(&request.goal)).await?;
        let request = Arc::new(StopRequest {
            by: self.caller.by(request.by)?,
            reason: self.redact("reason", request.reason),
            ..request
        });
        Ok(self.intake.run(request.encoded_len(), move |transaction| transaction.stop(&request)).await?)
    }

    pub async fn settle(&self, request: SettleRequest) -> Result<SettleResponse, Status> {
        self.reader.check_names(from_ref(&request.goal)).await?;
        let (by, reason) = (self.caller.by(request.by)?, self.redact("reason", request.reason));
        let request = Arc::new(SettleRequest { by, reason, ..request });
        Ok(self.intake.run(request.encoded_len(), move |transaction| transaction.settle(&request)).await?)
    }

    pub fn control(&self) -> Control {
        Control { reader: self.reader.clone(), intake: self.intake.clone() }
    }

    pub async fn set_ceilings(&self, request: SetCeilingsRequest) -> Result<SetCeilingsResponse, Status> {
        let (by, reason) = (self.caller.by(request.by)?, self.redact("reason", request.reason));
        Ok(self.control().set_ceilings(SetCeilingsRequest { by, reason, ..request }).await?)
    }

    pub async fn set_prices(&self, request: SetPricesRequest) -> Result<SetPricesResponse, Status> {
        let (by, reason) = (self.caller.by(request.by)?, self.redact("reason", request.reason));
        Ok(self.control().set_prices(SetPricesRequest { by, reason, ..request }).await?)
    }

    pub async fn ban(&self, request: BanRequest) -> Result<BanResponse, Status> {
        let (by, reason) = (self.caller.by(request.by)?, self.redact("reason", request.reason));
        Ok(self.control().ban(BanRequest { by, reason, ..request }).await?)
    }

    pub async fn lift_ban(&self, request: LiftBanRequest) -> Result<LiftBanResponse, Status> {
        let (by, reason) = (self.caller.by(request.by)?, self.redact("reason", request.reason));
        Ok(self.control().lift_ban(LiftBanRequest { by, reason, ..request }).await?)
    }

    /// A credential may be revoked while the call waits.
    pub async fn read_feed(&self, request: ReadFeedRequest) -> Result<ReadFeedResponse, Status> {
        let page = self.reader.read_feed(request, &self.stopping).await?;
        self.access.recheck(&self.caller).await.map(|()| page)
    }

    /// A runtime whose credential has been revoked can hear no stop. The stream fails soon after, so that it knows.
    pub fn watch(
        self,
        request: WatchRequest,
    ) -> Result<impl Stream<Item = Result<WatchResponse, Status>> + use<>, Status> {
        let notices = self.reader.within(self.caller.watched_groups()).watch(request, self.stopping.clone())?;
        Ok(stream::try_unfold((self, Box::pin(notices)), async |(call, mut notices)| {
            loop {
                let next = timeout(RECHECK, notices.try_next()).await;
                call.access.recheck(&call.caller).await?;
                if let Ok(next) = next {
                    return Ok(next?.map(|notice| (notice, (call, notices))));
                }
            }
        }))
    }

    pub async fn erase(&self, request: EraseRequest) -> Result<EraseResponse, Status> {
        self.reader.check_names(from_ref(&request.goal)).await?;
        let request =
            EraseRequest { by: self.caller.by(request.by)?, reason: self.redact("reason", request.reason), ..request };
        Ok(self.custody.erase(request).await?)
    }

    pub async fn retire(&self, request: RetireRequest) -> Result<RetireResponse, Status> {
        self.reader.check_names(&request.goals).await?;
        let request =
            RetireRequest { by: self.caller.by(request.by)?, reason: self.redact("reason", request.reason), ..request };
        Ok(self.custody.retire(request).await?)
    }

    pub async fn place_hold(&self, request: PlaceHoldRequest) -> Result<PlaceHoldResponse, Status> {
        self.reader.check_names(&request.goals).await?;
        let request = PlaceHoldRequest {
            by: self.caller.by(request.by)?,
            reason: self.redact("reason", request.reason),
            ..request
        };
        Ok(self.custody.place_hold(request).await?)
    }

    pub async fn lift_hold(&self, request: LiftHoldRequest) -> Result<LiftHoldResponse, Status> {
        let request = LiftHoldRequest {
            by: self.caller.by(request.by)?,
            reason: self.redact("reason", request.reason),
            ..request
        };
        Ok(self.custody.lift_hold(request).await?)
    }

    pub async fn open_incident(&self, request: OpenIncidentRequest) -> Result<OpenIncidentResponse, Status> {
        self.reader.check_names(&request.goals).await?;
        let request = OpenIncidentRequest {
            by: self.caller.by(request.by)?,
            incident_file: self.redact("incident_file", request.incident_file),
            ..request
        };
        Ok(self.custody.open_incident(request).await?)
    }

    pub async fn issue_extract(&self, request: IssueExtractRequest) -> Result<IssueExtractResponse, Status> {
        self.reader.check_names(&request.goals).await?;
        let request = IssueExtractRequest {
            by: self.caller.by(request.by)?,
            incident_file: self.redact("incident_file", request.incident_file),
            ..request
        };
        Ok(self.custody.issue_extract(request).await?)
    }

    pub fn status(&self) -> GetStatusResponse {
        let (progress, caller) = (self.replica.progress(), &self.caller);
        let identity = Identity {
            name: caller.sender.name.clone(),
            person: caller.person.clone().unwrap_or_default(),
            roles: caller.roles.iter().map(ToString::to_string).collect(),
            expiry_time: caller.expiry.and_then(timestamp),
            limited: !caller.groups.are_all(),
            groups: caller.groups.names().into_iter().flatten().cloned().collect(),
        };
        let mut damage = self.reader.damage();
        if !caller.reads() {
            damage.iter_mut().for_each(|damage| (damage.goal, damage.group, damage.message) = Default::default());
        }
        GetStatusResponse {
            origin: self.replica.checkpoints.origin.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            trouble: progress.trouble().unwrap_or_default().into(),
            standby: progress.is_ready_standby(),
            heads: progress.published.size,
            witnessed_heads: progress.witnessed.size,
            witnesses: self.reader.witnesses().witnesses,
            damage,
            caller: Some(identity).filter(|_| !caller.is_unchecked),
            certificate_expiry_time: self.tls.as_ref().and_then(|tls| timestamp(tls.expiry()?)),
        }
    }
}
