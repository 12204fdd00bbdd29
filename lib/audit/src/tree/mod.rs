//! The delegation tree: who handed what to whom. It is a pure function of a goal's events, and apart from which opening
//! came first, does not depend on the order in which they arrived. Nothing here recurses, so any depth is safe.

mod assemble;
mod calls;
mod json;
mod links;

use counterfoil_proto::{
    event::{Event, Names, event::Kind},
    ledger::{Branch, Call, Node, Reference, node},
};
pub use json::write_json;

/// Collects a goal's events, keeping only what shapes the tree.
#[derive(Default)]
pub struct Builder {
    items: Vec<Item>,
    opening: Option<usize>,
}

struct Item {
    event: Reference,
    parent: String,
    agent: String,
    what: What,
}

enum What {
    /// The first opening, or a handover.
    Branch(Box<Branch>),
    Call(Box<calls::Report>),
    Step,
    State(i32),
    Other(Option<Box<node::Kind>>),
}

impl Builder {
    /// Adds the goal's next event, in the ledger's order.
    pub fn push(&mut self, event: Event) {
        let other = |kind| What::Other(Some(Box::new(kind)));
        let what = match event.kind {
            Some(Kind::Opened(opened)) if self.opening.is_none() => {
                self.opening = Some(self.items.len());
                What::Branch(Box::new(Branch {
                    agent: opened.agent.unwrap_or_default().name,
                    person: said(opened.person),
                    owner: said(opened.owner),
                    stoppers: said(opened.stoppers).map(|items| Names { items }),
                    scope: opened.scope,
                    ..Branch::default()
                }))
            }
            Some(Kind::Handover(handover)) => What::Branch(Box::new(Branch {
                agent: handover.to.unwrap_or_default().name,
                scope: handover.scope,
                shape: said(handover.shape),
                state: said(handover.state),
                decision: said(handover.decision),
                ..Branch::default()
            })),
            Some(Kind::ToolCall(call)) => What::Call(Box::new(calls::Report {
                call_id: call.call_id,
                source: event.source,
                call: Call {
                    tool: call.tool,
                    outcome: call.outcome,
                    decision: said(call.decision),
                    cost: call.cost,
                    ..Call::default()
                },
            })),
            Some(Kind::Step(_)) => What::Step,
            Some(Kind::HandoverUpdate(update)) => What::State(update.state),
            Some(Kind::Opened(opened)) => other(node::Kind::IgnoredOpening(opened)),
            Some(Kind::Message(message)) => other(node::Kind::Message(message)),
            Some(Kind::Approval(approval)) => other(node::Kind::ClaimedApproval(approval)),
            Some(Kind::Stop(stop)) => other(node::Kind::ClaimedStop(stop)),
            Some(Kind::Closed(closed)) => other(node::Kind::Closed(closed)),
            None => What::Other(None),
        };
        let reference =
            Reference { id: event.id, index: self.items.len() as u32, time: event.time, end_time: event.end_time };
        self.items.push(Item { event: reference, parent: event.parent, agent: event.agent, what });
    }

    /// The tree, as [`Node`] describes it.
    pub fn finish(self) -> Vec<Node> {
        assemble::assemble(&self.items, self.opening)
    }
}

impl Item {
    /// Orders events by what their producers said, and not by their arrival.
    fn rank(&self) -> (i64, i32, &str) {
        let time = self.event.time.unwrap_or_default();
        (time.seconds, time.nanos, &self.event.id)
    }
}

/// Protobuf's default values mean that nothing was said.
fn said<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
