//! Naming the event that some content belongs to.

use counterfoil_proto::{
    event::event::Kind,
    ledger::{EventContent, FieldContent},
};

use crate::{Judged, agent_name};

impl Judged {
    /// The event at `index` in a few words, with these `fields` of it.
    pub fn event_content(&self, index: u32, fields: Vec<FieldContent>) -> EventContent {
        let (tree, fact) = (self.tree(), &self.tree().facts()[index as usize]);
        let (item, branch) = (&tree.items()[tree.item_of(index)], tree.branch_of(index));
        let agent = |branch: usize| format!("{:.80}", agent_name(self.holder(branch)));
        let what = match &fact.kind {
            Some(Kind::ToolCall(call)) => format!("call of {:.80} by {}", call.tool, agent(item.nearest_branch())),
            Some(Kind::Step(step)) => format!("{:.80} step of {}", step.operation, agent(branch)),
            Some(Kind::Handover(_) | Kind::HandoverUpdate(_)) => format!("work of {}", agent(branch)),
            Some(Kind::Message(_)) => format!("message of {}", agent(branch)),
            Some(Kind::Opened(_)) => "opening".into(),
            Some(Kind::Closed(_)) => "close".into(),
            Some(Kind::Stop(_) | Kind::Stopped(_)) => "stop".into(),
            Some(Kind::Approval(_) | Kind::Answered(_)) => "answer to a request".into(),
            Some(Kind::Settled(_)) => "settlement".into(),
            Some(Kind::Directive(_)) => "change of the limits".into(),
            Some(Kind::Erased(_)) => "erasure".into(),
            Some(Kind::HoldPlaced(_) | Kind::HoldLifted(_)) => "legal hold".into(),
            Some(Kind::Incident(_)) => "incident".into(),
            _ => "event".into(),
        };
        EventContent { index, time: fact.event.time, what, fields }
    }
}
