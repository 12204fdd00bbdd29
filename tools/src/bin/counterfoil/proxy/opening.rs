//! The goal that a proxy opens itself, so that its work has a scope and a person.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context as _, Result, bail};
use counterfoil::{Client, Context, Work};
use counterfoil_proto::event::{Agent, Closed, Event, Opened, Scope, event::Kind};
use tokio::sync::{OnceCell, watch};

use super::keeper::identifier;
use crate::{input, person::local_user};

/// The agent of a goal whose client gives no name, or that has many clients.
const NAMELESS: &str = "client";

#[derive(Clone, clap::Args)]
pub struct OpeningArgs {
    /// A TOML file with scopes by agent name. The proxy opens its goal with that scope, and keeps all requests in it
    #[arg(long, value_name = "FILE", conflicts_with = "branch")]
    pub scope: Option<PathBuf>,
    /// The agent of a goal that the proxy opens, which chooses its scope and its ceilings [default: the only one in --scope, or else
    /// the name that an MCP client gives on standard input, or else `client`]
    #[arg(long, value_name = "NAME", value_parser = identifier)]
    agent: Option<String>,
    /// Who gives that goal, and may approve and stop its work [default: your user's number]
    #[arg(long, value_name = "PERSON", env = "COUNTERFOIL_PERSON", value_parser = identifier)]
    person: Option<String>,
}

pub struct Opening {
    /// Without it, the first client names the agent.
    agent: Option<String>,
    is_shared: bool,
    person: String,
    pub scope: Option<Scope>,
    /// Whether the goal is surely the proxy's to open. Someone else may open one that is only named.
    pub is_own: bool,
    once: OnceCell<()>,
    goal: watch::Sender<Option<Work>>,
    is_closed: AtomicBool,
}

impl Opening {
    /// There is one if a scope is given, or if it `may_be_needed`.
    pub fn new(args: &OpeningArgs, may_be_needed: bool, is_goal_named: bool) -> Result<Option<Self>> {
        let (agent, scope) = match &args.scope {
            None if !may_be_needed => return Ok(None),
            None => (args.agent.clone(), None),
            Some(path) => {
                let mut scopes = input::settings(path, counterfoil_traces::scopes::from_toml)?;
                let agent = match (&args.agent, &Vec::from_iter(scopes.keys())[..]) {
                    (Some(agent), _) | (None, &[agent]) => agent.clone(),
                    (None, _) => bail!("{} has several agents; choose one with --agent NAME", path.display()),
                };
                let scope =
                    scopes.remove(&agent).with_context(|| format!("{} has no table [{agent}]", path.display()))?;
                (Some(agent), Some(scope))
            }
        };
        let (person, (once, goal, is_closed)) = (args.person.clone().unwrap_or_else(local_user), Default::default());
        let is_own = scope.is_some() || !is_goal_named;
        Ok(Some(Self { agent, is_shared: false, person, scope, is_own, once, goal, is_closed }))
    }

    /// Whether the operator has named the agent.
    pub fn is_named(&self) -> bool {
        self.agent.is_some()
    }

    /// Whether a client's name counts for nothing in the goal.
    pub fn is_fixed(&self) -> bool {
        self.is_named() || self.is_shared
    }

    /// Keeps the first of many clients from naming the agent of them all.
    pub fn share(&mut self) {
        self.is_shared = true;
    }

    /// The goal's agent, if a client of this name is its first.
    pub fn agent<'a>(&'a self, client: &'a str) -> &'a str {
        self.agent.as_deref().unwrap_or(if client.is_empty() || self.is_shared { NAMELESS } else { client })
    }

    /// Records the opening before the goal's `first` event, which comes from a client of the name `caller`. A proxy whose requests
    /// all name other goals thus leaves no empty one. It is settled by the first time that `is_wanted` gives an answer.
    pub async fn open(
        &self,
        client: &Client,
        first: &Event,
        caller: &str,
        is_wanted: impl Future<Output = Option<bool>>,
    ) {
        let open = async || {
            if is_wanted.await.ok_or(())? {
                let opened = Opened {
                    person: self.person.clone(),
                    agent: Some(Agent { name: self.agent(caller).into(), ..Agent::default() }),
                    owner: self.person.clone(),
                    scope: self.scope.clone(),
                    stoppers: vec![self.person.clone()],
                    ..Opened::default()
                };
                let event = Context::new(&first.goal).event(Kind::Opened(opened.into()));
                let event = Event { source: first.source.clone(), time: first.time, ..event };
                self.goal.send_replace(client.begin(event).await.ok());
            }
            Ok::<_, ()>(())
        };
        _ = self.once.get_or_try_init(open).await;
    }

    /// Waits until the goal has been opened and stopped. Closing it then confirms the stop.
    pub async fn stopped(&self) {
        let goal = self.goal.subscribe().wait_for(Option::is_some).await.ok().and_then(|goal| goal.clone());
        if let Some(goal) = goal {
            goal.stopped().await;
        }
    }

    /// Closes the goal, if it was opened. A proxy does not know whether it was met.
    pub fn close(&self, client: &Client) {
        if let Some(goal) = self.goal.borrow().as_ref().filter(|_| !self.is_closed.swap(true, Relaxed)) {
            client.record(goal.report(Kind::Closed(Closed::default()), []));
        }
    }
}
