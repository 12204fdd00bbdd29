//! What only a handover can break: depth, the narrowing of scopes, and shares.

use counterfoil_proto::event::Handover;
use counterfoil_record::pattern::any_matches;

use super::contacts::contact;
use crate::{
    rule::{Breach, Rule},
    scope::Terms,
    tree::{Site, Tree},
    work::{Action, Share, given_scope, share_of},
};

impl Tree {
    /// The terms of the child to which work is handed at `site`, and each rule that does not hold if it does.
    pub(crate) fn derive(&self, site: Site<'_>, handover: &Handover) -> (Terms, Vec<Breach>) {
        let holder = site.branch;
        let (parent, sender, mut breaches) = (&self.branches[holder].terms, self.name(holder), Vec::new());
        let (child, scope) = (Action::Handover(handover).name(), given_scope(handover));
        if parent.depth == Some(0) {
            let message = format!("{sender:.64} has no depth left for the handover to {child:.64}.");
            breaches.push(Breach::broken(Rule::DepthExceeded, message));
        }
        let mut terms = parent.narrowed(child, scope.as_deref(), &mut breaches);
        terms.is_read_only |=
            handover.read_only_for.as_ref().is_some_and(|callers| any_matches(&callers.items, sender));

        let share = share_of(handover);
        let has_counts = parent.tokens.is_some() || parent.actions.is_some() || parent.time.is_some();
        if parent.money.is_some() && share.money.is_none() || has_counts && share == Share::default() {
            breaches.push(match scope {
                Some(_) => Breach::broken(
                    Rule::NoBudget,
                    format!("{sender:.64} has a budget, and the scope of {child:.64} takes no share of it."),
                ),
                None => Breach::unknown(Rule::NoBudget, "A handover under a budget states no scope and no `max_cost`."),
            });
        }
        if let Some(to) = &handover.to {
            contact(parent, sender, to, handover.shape(), handover.accepts.as_ref(), &mut breaches);
        }
        self.check_handover_ceilings(site, handover, &mut breaches);
        breaches.extend(self.needs_budget(holder, &share, &terms).err());
        (terms, breaches)
    }
}
