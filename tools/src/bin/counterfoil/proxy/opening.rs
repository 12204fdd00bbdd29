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
    person: String,
    pub scope: Option<Scope>,
    once: OnceCell<()>,
    goal: watch::Sender<Option<Work>>,
    is_closed: AtomicBool,
}

impl Opening {
    /// There is one if a scope is given, or if it `is_needed`.
    pub fn new(args: &OpeningArgs, is_needed: bool) -> Result<Option<Self>> {
        let (agent, scope) = match &args.scope {
            None if !is_needed => return Ok(None),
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
        Ok(Some(Self { agent, person, scope, once, goal, is_closed }))
    }

    /// Whether the operator has named the agent.
    pub fn is_named(&self) -> bool {
        self.agent.is_some()
    }

    /// Keeps the first of many clients from naming the agent of them all.
    pub fn share(&mut self) {
        self.agent.get_or_insert_with(|| NAMELESS.into());
    }

    /// The goal's agent, if a client of this name is its first.
    pub fn agent<'a>(&'a self, client: &'a str) -> &'a str {
        self.agent.as_deref().unwrap_or(if client.is_empty() { NAMELESS } else { client })
    }

    /// Records the opening before the goal's `first` event. A proxy whose requests all name other goals leaves no empty one.
    pub async fn open(&self, client: &Client, home: &Context, first: &Event) {
        let open = async || {
            let opened = Opened {
                person: self.person.clone(),
                agent: Some(Agent { name: self.agent(&first.agent).into(), ..Agent::default() }),
                owner: self.person.clone(),
                scope: self.scope.clone(),
                stoppers: vec![self.person.clone()],
                ..Opened::default()
            };
            let event = home.event(Kind::Opened(opened.into()));
            let event = Event { source: first.source.clone(), time: first.time, ..event };
            self.goal.send_replace(client.begin(event).await.ok());
        };
        self.once.get_or_init(open).await;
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
