//! Whether an agent may turn to a peer or a remote agent, with a handover or a message.

use std::collections::HashMap;

use counterfoil_proto::event::{Agent, Message, Names, Shape, event::Kind};
use counterfoil_record::pattern::any_matches;

use crate::{
    rule::{Breach, Rule},
    scope::Terms,
    tree::{Found, Origin, Tree},
};

/// Adds what is wrong with `sender` turning to `to`, which is of this `shape` and `accepts` these senders.
pub(super) fn contact(
    terms: &Terms,
    sender: &str,
    to: &Agent,
    shape: Shape,
    accepts: Option<&Names>,
    breaches: &mut Vec<Breach>,
) {
    let (name, shape) =
        (&to.name, if shape == Shape::Unspecified && to.card.is_some() { Shape::Remote } else { shape });
    let is_contact = || terms.contacts.as_ref().is_none_or(|contacts| any_matches(&contacts.items, name));
    if matches!(shape, Shape::Peer | Shape::Remote) && !is_contact() {
        let message = format!("{name:.64} is not among the `contacts` of {sender:.64}.");
        breaches.push(Breach::broken(Rule::ContactNotPermitted, message));
    }
    if shape == Shape::Unspecified && !is_contact() {
        let message = "A handover to an agent outside `contacts` does not state its `shape`.";
        breaches.push(Breach::unknown(Rule::ContactNotPermitted, message));
    }
    breaches.extend(accepts.and_then(|accepts| unaccepted(accepts, sender, name)));
    if shape == Shape::Remote && !to.card.as_ref().is_some_and(|card| card.verified) {
        let message = format!("The card of the remote agent {name:.64} is not verified.");
        breaches.push(Breach::broken(Rule::IdentityUnverified, message));
    }
}

fn unaccepted(accepts: &Names, sender: &str, receiver: &str) -> Option<Breach> {
    let breach = || Breach::broken(Rule::ContactNotPermitted, format!("{receiver:.64} does not accept {sender:.64}."));
    (!any_matches(&accepts.items, sender)).then(breach)
}

impl Tree {
    /// Whether the agent `name` is the parent or a subagent of the holder of `branch`.
    fn is_family(&self, branch: usize, name: &str) -> bool {
        let is_subagent =
            |child: &usize| matches!(self.branches[*child].handed.said().shape(), Shape::Subagent | Shape::Unspecified);
        let children = self.siblings.get(&(branch, name.to_owned())).map_or(&[][..], |siblings| &siblings.all);
        branch > 0 && self.name(self.branches[branch].parent) == name
            || children.first().into_iter().chain(children.last()).any(is_subagent)
    }

    /// A message to the sender's own parent or subagent needs no permission. Any other receiver is a peer, or remote.
    pub(crate) fn check_message(&mut self, item: usize, message: &Message) {
        let (holder, is_remote) = (self.items[item].holder, message.shape() == Shape::Remote);
        let Some(to) = message.to.as_ref().filter(|to| is_remote || !self.is_family(holder, &to.name)) else { return };
        let (site, mut breaches) = (self.site(&self.items[item]), Vec::new());
        breaches.extend((!self.is_scoped(site)).then(|| self.unknown_scope(Rule::ContactNotPermitted)));
        // The family of a sender who hangs from nothing is not known.
        if is_remote || holder == 0 || self.branches[holder].origin != Origin::Gathered {
            let shape = if is_remote { Shape::Remote } else { Shape::Peer };
            self.all_terms(site).for_each(|terms| contact(terms, self.name(holder), to, shape, None, &mut breaches));
            self.messages.push(item);
        }
        breaches.into_iter().for_each(|breach| self.find(item, None, breach));
    }

    /// Holds each message against the first `accepts` that a handover to its receiver states, even a later one.
    pub(super) fn survey_messages(&self, found: &mut Vec<Found>) {
        if self.messages.is_empty() {
            return;
        }
        let handed = self.branches.iter().rev().map(|branch| &branch.handed);
        let accepts: HashMap<&str, &Names> =
            handed.filter_map(|handed| Some((handed.name(), handed.said().accepts.as_ref()?))).collect();
        for item in self.messages.iter().map(|item| &self.items[*item]) {
            let Some(Kind::Message(message)) = item.other() else { continue };
            let receiver = message.to.as_ref().map_or("", |to| &to.name);
            let breach = accepts.get(receiver).and_then(|it| unaccepted(it, self.name(item.holder), receiver));
            found.extend(breach.map(|breach| Found::new(item.id as usize, breach)));
        }
    }
}
