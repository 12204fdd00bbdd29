//! One call, handover or model call, and what it can cost.

use std::fmt;

use counterfoil_proto::event::{Handover, Price, Step, ToolCall};
use counterfoil_record::{
    Fact,
    price::{dearer, money_for, priced},
};

use super::{Amounts, Spend, share_of};

/// What a rule is asked about.
#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Call(&'a ToolCall),
    Handover(&'a Handover),
    /// With its model's price. Scopes do not list models, so only budgets, stops and bans bind it.
    Step(&'a Step, Option<&'a Price>),
}

impl<'a> Action<'a> {
    pub fn of(fact: &'a Fact) -> Option<Self> {
        let step = || fact.step().map(|step| Self::Step(step, fact.price.as_deref()));
        fact.call().map(Self::Call).or(fact.handover().map(Self::Handover)).or_else(step)
    }

    /// The tool, the receiving agent or the model.
    pub fn name(self) -> &'a str {
        match self {
            Self::Call(call) => &call.tool,
            Self::Handover(handover) => handover.to.as_ref().map_or("", |agent| &agent.name),
            Self::Step(step, _) => {
                if step.model.is_empty() {
                    &step.operation
                } else {
                    &step.model
                }
            }
        }
    }

    /// The id of the approval that it shows.
    pub fn approval(self) -> &'a str {
        match self {
            Self::Call(call) => &call.approval,
            Self::Handover(handover) => &handover.approval,
            Self::Step(..) => "",
        }
    }

    /// Its own price.
    pub fn price(self) -> Spend {
        match self {
            Self::Call(call) => Spend::of(call.cost.as_ref(), 1),
            Self::Handover(handover) => Spend::of(handover.cost.as_ref(), 1),
            Self::Step(step, price) => Spend::of(step.cost.clone().map(|cost| priced(cost, price)).as_ref(), 0),
        }
    }

    /// The most that it says that it can cost.
    pub fn worst(self) -> Option<Amounts> {
        let mut worst = self.price().money;
        let stated = match self {
            Self::Call(call) if call.max_cost.is_none() => return call.cost.as_ref()?.money.as_ref().map(|_| worst),
            Self::Call(call) => &call.max_cost,
            Self::Handover(handover) => {
                worst += &Amounts::of(Some(&share_of(handover).money?));
                &handover.max_cost
            }
            Self::Step(step, price) => {
                let price = price.filter(|_| step.max_input_tokens > 0 || step.max_output_tokens > 0);
                let of_tokens = price.and_then(|it| money_for(it, step.max_input_tokens, step.max_output_tokens));
                &Some(dearer(step.max_cost.clone(), of_tokens)?)
            }
        };
        worst.raise(&Amounts::of(stated.as_ref()));
        Some(worst)
    }

    /// What it takes from the budgets above it while it runs, as far as it has a bound of its own.
    pub fn reserved(self) -> Spend {
        let mut reserved = Spend { money: self.worst().unwrap_or_default(), ..Spend::default() };
        if let Self::Handover(handover) = self {
            let (share, price) = (share_of(handover), self.price());
            reserved.tokens = share.tokens.map_or(0, |tokens| price.tokens + i128::from(tokens));
            reserved.actions = share.actions.map_or(0, |actions| price.actions + i128::from(actions));
        }
        if let Self::Step(step, _) = self {
            reserved.tokens = i128::from(step.max_input_tokens) + i128::from(step.max_output_tokens);
        }
        reserved
    }
}

/// "call to search", "handover to payer".
impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sort = match self {
            Self::Call(_) => "call",
            Self::Handover(_) => "handover",
            Self::Step(..) => "model call",
        };
        write!(f, "{sort} to {:.64}", self.name())
    }
}
