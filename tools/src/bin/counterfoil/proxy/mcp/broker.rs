//! Passing lines between the client and the server, and holding each tool call until it may go ahead.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use counterfoil::{Context, Refused, Work};
use counterfoil_proto::event::{Event, Outcome, ToolCall, event::Kind};
use serde_json::{Value, value::RawValue};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    sync::mpsc,
    task::spawn_local,
};
use tokio_util::sync::CancellationToken;

use super::{
    calls::{Calls, Outgoing, Retry},
    message::{self, Call, Dialect, Message, Target},
};
use crate::proxy::{Keeper, MESSAGE_BYTES, TREE, billing::Ran, pauses, warn};

pub struct Session {
    pub keeper: Keeper,
    pub calls: RefCell<Calls>,
    /// The calls that wait for a decision, by their ids in JSON.
    undecided: RefCell<HashMap<String, CancellationToken>>,
    /// What the client calls itself.
    client_name: RefCell<String>,
    has_named_goal: Cell<bool>,
    /// An empty line closes that side.
    pub to_server: mpsc::Sender<Vec<u8>>,
    pub to_client: mpsc::Sender<Vec<u8>>,
}

/// A `tools/call` on its way to the server.
struct Request {
    line: Vec<u8>,
    id: Value,
    dialect: Dialect,
    retry: Retry,
}

/// The next line with its end, or `None` after the last.
async fn next_line(from: &mut (impl AsyncBufRead + Unpin), side: &str) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let size = from.take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await?;
    ensure!(size < MESSAGE_BYTES, "a message of the {side}'s is past the limit of {MESSAGE_BYTES} bytes");
    Ok((size > 0).then_some(line))
}

impl Session {
    pub fn new(keeper: Keeper, to_server: mpsc::Sender<Vec<u8>>, to_client: mpsc::Sender<Vec<u8>>) -> Rc<Self> {
        let (calls, (undecided, client_name, has_named_goal)) = (Calls::new(keeper.billing()), Default::default());
        Rc::new(Self { keeper, calls: calls.into(), undecided, client_name, has_named_goal, to_server, to_client })
    }

    pub async fn read_server(&self, mut server: impl AsyncBufRead + Unpin) -> Result<()> {
        while let Some(line) = next_line(&mut server, "server").await? {
            let is_for_client = Message::read(&line).map_or(true, |it| self.calls.borrow_mut().hear_server(&it));
            if is_for_client {
                drop(self.to_client.send(line).await);
            }
            // A server that is blocked on its output takes no input, so this side never waits for that.
            let (outbox, to_server) = (std::mem::take(&mut self.calls.borrow_mut().outbox), self.to_server.clone());
            if !outbox.is_empty() {
                spawn_local(post(outbox, to_server, self.to_client.clone()));
            }
        }
        Ok(())
    }

    pub async fn read_client(self: &Rc<Self>, mut client: impl AsyncBufRead + Unpin) -> Result<()> {
        while let Some(line) = next_line(&mut client, "client").await? {
            let message = Message::read(&line);
            let call = message.as_ref().map_err(String::clone).and_then(|message| self.hear(message));
            match call {
                Ok(Some((id, dialect, retry, event))) => self.admit(Request { line, id, dialect, retry }, event).await,
                Err(why) if self.keeper.terms.enforce && !line.trim_ascii().is_empty() => {
                    let id = message.ok().and_then(|message| message.id).unwrap_or_default();
                    let why = format!("Counterfoil refuses a message that it cannot read: {why}");
                    warn(&why);
                    drop(self.to_client.send(message::error(&id, &why)).await);
                }
                other => {
                    if let (Err(why), false) = (other, line.trim_ascii().is_empty()) {
                        warn(format_args!("a message of the client's passes unrecorded: {why}"));
                    }
                    drop(self.to_server.send(line).await);
                }
            }
        }
        Ok(())
    }

    /// Takes note of a message of the client's. If it starts a tool call, returns that with its event.
    fn hear(&self, message: &Message<'_>) -> Result<Option<(Value, Dialect, Retry, Event)>, String> {
        match message.method.as_deref() {
            Some("tools/call") => (),
            Some("initialize") => {
                let params: Value = message.params().unwrap_or_default();
                self.client_name.replace(params["clientInfo"]["name"].as_str().unwrap_or_default().into());
                return Ok(None);
            }
            method => {
                if method == Some("notifications/cancelled") {
                    let Target { request_id, .. } = message.params().unwrap_or_default();
                    self.undecided.borrow().get(&request_id.to_string()).inspect(|token| token.cancel());
                }
                self.calls.borrow_mut().hear_client(message);
                return Ok(None);
            }
        }
        let (id, call) = (message.id.clone().ok_or("it is a tools/call with no id")?, message.params::<Call<'_>>()?);
        let place = self.keeper.place(call.meta("traceparent"), call.meta("baggage"));
        let arguments = call.arguments.map_or("{}", RawValue::get);
        let tree = TREE.check(arguments).ok().and_then(|()| serde_json::from_str(arguments).ok());
        let retry = Retry {
            tool: call.name.clone(),
            arguments: tree.unwrap_or_else(|| arguments.into()),
            state: call.request_state.clone(),
        };
        // A client that traces with no span around its requests begins a new trace with each.
        let may_differ = Context::from_headers("", call.meta("baggage")).is_none();
        if (retry.state.is_some() || call.input_responses.is_some())
            && self.calls.borrow_mut().resume(&id, &retry, &place.goal, may_differ)
        {
            return Ok(None);
        }
        let mut event = place.event(Kind::ToolCall(ToolCall {
            tool: call.name.clone(),
            cost: self.keeper.terms.cost(),
            max_cost: self.keeper.terms.max_cost(),
            mcp: true,
            ..Default::default()
        }));
        event.source = "counterfoil proxy mcp".into();
        event.content.insert("arguments".into(), arguments.into());
        if self.keeper.terms.goal.is_none() && place.goal == self.keeper.home.goal {
            event.agent = call.client_name().map_or_else(|| self.client_name.borrow().clone(), str::to_owned);
            if !self.has_named_goal.replace(true) {
                warn(format_args!("calls that name no goal are recorded in the goal {}", place.goal));
            }
        }
        Ok(Some((id, call.dialect(), retry, event)))
    }

    /// Without `--enforce`, messages keep their order. With it, others pass a call that waits for its decision.
    async fn admit(self: &Rc<Self>, request: Request, event: Event) {
        if !self.keeper.terms.enforce {
            return self.clone().decided(request, self.keeper.admit(event).await).await;
        }
        let (session, key, withdrawn) = (self.clone(), request.id.to_string(), CancellationToken::new());
        self.undecided.borrow_mut().insert(key.clone(), withdrawn.clone());
        spawn_local(async move {
            let decision = tokio::select! {
                biased;
                decision = session.keeper.admit(event) => Some(decision),
                () = withdrawn.cancelled() => None,
            };
            match decision {
                Some(Ok(work)) if withdrawn.is_cancelled() => {
                    session.keeper.billing().end_call(&work, Outcome::Cancelled, Ran::Never, None);
                }
                Some(decision) => session.clone().decided(request, decision).await,
                None => (),
            }
            session.undecided.borrow_mut().remove(&key);
        });
    }

    async fn decided(self: Rc<Self>, request: Request, decision: Result<Work, Refused>) {
        let Request { line, id, dialect, retry } = request;
        let work = match decision {
            Ok(work) => work,
            Err(why) => {
                let why = format!("Counterfoil refused the call to {:.64}. {why}", retry.tool);
                warn(&why);
                return drop(self.to_client.send(dialect.failure(&id, &why)).await);
            }
        };
        let (call, over) = self.calls.borrow_mut().start(id, work.clone(), dialect, retry);
        drop(self.to_server.send(line).await);
        spawn_local(async move { over.run_until_cancelled(self.follow(call, work)).await });
    }

    async fn follow(&self, call: u64, work: Work) {
        let (mut is_stopped, mut pause) = (false, pauses(Duration::from_secs(1)));
        loop {
            tokio::select! {
                () = work.stopped(), if !is_stopped => {
                    (is_stopped, pause) = (true, pauses(Duration::from_secs(1)));
                    self.calls.borrow_mut().stop(call);
                }
                () = tokio::time::sleep(pause()) => self.calls.borrow_mut().look_again(call),
            }
            // The call may just have ended, and this future with it.
            let outbox = std::mem::take(&mut self.calls.borrow_mut().outbox);
            spawn_local(post(outbox, self.to_server.clone(), self.to_client.clone()));
        }
    }

    /// Waits until no call is undecided, and no cancellation is unanswered.
    pub async fn settled(&self) {
        while !self.undecided.borrow().is_empty() || self.calls.borrow().is_busy() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Withdraws the calls that still wait for a decision.
    pub async fn withdraw(&self) {
        self.undecided.borrow().values().for_each(CancellationToken::cancel);
        tokio::task::yield_now().await;
    }
}

async fn post(outbox: Vec<Outgoing>, to_server: mpsc::Sender<Vec<u8>>, to_client: mpsc::Sender<Vec<u8>>) {
    for outgoing in outbox {
        drop(match outgoing {
            Outgoing::ToServer(line) => to_server.send(line).await,
            Outgoing::ToClient(line) => to_client.send(line).await,
        });
    }
}
