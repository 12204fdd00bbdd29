//! Spend that a budget limits, and that cannot be counted against it.

use counterfoil_proto::event::Gap;

use crate::{
    rule::{Breach, Rule},
    scope::Terms,
    tree::{Found, Item, Site, Tree},
    work::Spend,
};

fn has_money_budget(terms: &Terms) -> bool {
    terms.money.is_some() || terms.per_day.is_some()
}

impl Tree {
    /// A ceiling's budget is counted in its agent's branch. This says why work that takes `spend` cannot be judged, if it is
    /// that of an agent who acts at `site` without one.
    pub(crate) fn lacks_branch(&self, site: Site<'_>, spend: &Spend) -> Option<&'static str> {
        let is_limited = |terms: &Terms| {
            has_money_budget(terms) && spend.money.is_positive()
                || terms.tokens.is_some() && spend.tokens > 0
                || (terms.actions.is_some() || terms.time.is_some()) && spend.actions > 0
        };
        self.bindings(site).any(|binding| binding.is_of_actor && is_limited(binding.terms)).then_some(
            "An agent's ceiling has a budget, and the agent works with no handover to it in which to count that.",
        )
    }

    /// Why the tokens of a span, which is known to have `spent` so much, cannot be held against the budgets above it.
    fn lacks_count(&self, item: &Item, spent: &Spend) -> Option<&'static str> {
        let traced = item.fact.traced.as_deref()?;
        let terms = || self.all_terms(Site { branch: item.nearest_branch(), ..self.site(item) });
        if traced.gap() == Gap::Tokens {
            let is_limited = terms().any(|terms| terms.tokens.is_some() || has_money_budget(terms));
            return is_limited.then_some("A budget applies, and a model call's span has lost a count of its tokens.");
        }
        let is_unpriced = traced.usage.is_some() && spent.tokens > 0 && spent.money.is_unstated();
        (is_unpriced && terms().any(has_money_budget))
            .then_some("Money is limited, and an agent reports tokens with no model call to price them by.")
    }

    pub(super) fn survey_uncounted(&self, found: &mut Vec<Found>) {
        let has_ceilings = self.has_ceilings();
        let has_actor = |item: &Item| has_ceilings && !item.fact.agent.is_empty();
        for item in self.items.iter().filter(|item| has_actor(item) || item.fact.traced.is_some()) {
            let spent = item.branch().map_or_else(|| self.weight_of_work(item).spent, |it| self.branches[it].own());
            let why = self.lacks_count(item, &spent).or_else(|| self.lacks_branch(self.site(item), &spent));
            found.extend(why.map(|why| Found::new(item.id as usize, Breach::unknown(Rule::BudgetExceeded, why))));
        }
    }
}
