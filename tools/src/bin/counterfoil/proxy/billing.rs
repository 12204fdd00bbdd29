//! Ending work with what it cost. An end that states no cost counts at what the work reserved.

use counterfoil::{Client, Work};
use counterfoil_proto::event::{Cost, HandoverUpdate, Outcome, State, ToolCall, event::Kind};

#[derive(Clone)]
pub struct Billing {
    pub client: Client,
    /// What one call or task costs, if the operator has said.
    pub price: Option<Cost>,
}

/// Whether work got as far as the server or the agent, and was taken on there.
#[derive(Clone, Copy)]
pub enum Ran {
    Maybe,
    Never,
}

impl Billing {
    fn cost(&self, ran: Ran) -> Option<Cost> {
        match ran {
            Ran::Maybe => self.price.clone(),
            Ran::Never => Some(Cost { unbilled: true, ..Cost::default() }),
        }
    }

    /// The price is that of a tool call. A step has none.
    pub fn end_call(&self, work: &Work, outcome: Outcome, ran: Ran, content: Option<(&str, String)>) {
        let Some(Kind::ToolCall(call)) = &work.event().kind else { return work.end(outcome, content) };
        let end =
            ToolCall { tool: call.tool.clone(), outcome: outcome.into(), cost: self.cost(ran), ..ToolCall::default() };
        self.client.record(work.report(Kind::ToolCall(end), content));
    }

    pub fn end_task(&self, work: &Work, state: State, ran: Ran, content: Vec<(&str, String)>) {
        let end = HandoverUpdate { state: state.into(), cost: self.cost(ran), ..HandoverUpdate::default() };
        self.client.record(work.report(Kind::HandoverUpdate(end), content));
    }
}
