//! What is [saved](crate::proxy::saved) of a call that has become a task, and taking up such a call of an earlier proxy.

use std::sync::Arc;

use axum::http::HeaderMap;
use counterfoil::Work;
use counterfoil_proto::event::Event;
use serde::{Deserialize, Serialize};

use super::{Begun, Call, Calls, Retry, Stage, tasks::Task};
use crate::proxy::{
    mcp::{
        message::Dialect,
        peer::{Channel, Peer, lasting},
    },
    saved::{Folder, Headers},
    warn,
};

/// All that is needed to go on with a task.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// The call, without its content.
    event: Event,
    traced: Option<Event>,
    id: String,
    dialect: Dialect,
    headers: Headers,
}

impl Call {
    /// It does nothing unless the call has become a task.
    pub(super) fn save(&self, folder: Option<&Folder>) {
        let (Some(folder), Stage::Task(task)) = (folder, &self.stage) else { return };
        let saved = Saved {
            event: self.work.event().clone(),
            traced: self.traced.as_ref().map(|traced| traced.event().clone()),
            id: task.id.clone(),
            dialect: self.dialect.clone(),
            headers: (&lasting(&self.peer.headers)).into(),
        };
        folder.save(&saved.event, &saved);
    }

    /// The server has accepted `peer` as the call's client.
    pub(super) fn renew(&mut self, peer: Peer, folder: Option<&Folder>) {
        let earlier = std::mem::replace(&mut self.peer, peer);
        if earlier.credentials != self.peer.credentials {
            self.save(folder);
        }
    }
}

impl Calls {
    pub fn save_tasks_in(&mut self, folder: Option<Arc<Folder>>) {
        self.folder = folder;
    }

    pub fn folder(&self) -> Option<Arc<Folder>> {
        self.folder.clone()
    }

    /// Takes up a task, and asks how it stands. `client` makes its client from its headers, and from whether it speaks the later
    /// revision.
    pub fn restore(&mut self, saved: Saved, is_enforced: bool, client: impl Fn(HeaderMap, bool) -> Peer) -> Begun {
        let Saved { event, traced, id, dialect, headers } = saved;
        let (number, peer) = (self.number(), client(headers.into(), dialect.is_modern()));
        let work = self.billing.client.resume(&event, is_enforced);
        let traced = traced.map(|traced| self.billing.client.resume(&traced, false));
        // A local server is another process than the one that began the task.
        let stage = Stage::Task(Task::new(id, peer.channel != Channel::Stdio));
        let begun = self.add(number, Call::new(work, traced, peer, dialect, Retry::none(), stage));
        self.check_on(number);
        begun
    }

    /// Deletes the file of the task of `work`.
    pub fn forget(&self, work: &Work) {
        self.folder.iter().for_each(|folder| folder.remove(work.event()));
    }

    /// Follows a task no longer. It stays open in the record.
    pub(super) fn give_up_task(&mut self, number: u64, why: &str) {
        if let Some(call) = self.all.remove(&number) {
            warn(format_args!("{why}, so no stop will reach a task of the goal {}", call.work.event().goal));
            self.forget(&call.work);
        }
    }
}
