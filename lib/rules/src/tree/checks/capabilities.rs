//! Which capabilities a tool has, by the lists in the ceilings.
//!
//! An agent chooses the names below it and the actors that it reports, and so can bring any ceiling in. A group has its own admins. So
//! the list of a lower ceiling, of an actor's or of a group's never widens what another ceiling allows.

use counterfoil_record::pattern::any_matches;

use super::attempt::Names;
use crate::{
    rule::{Breach, Rule},
    tree::{Binding, Site, Tree},
    work::Action,
};

/// What one ceiling says of one capability.
struct Listing<'a> {
    capability: &'a str,
    has_tool: bool,
    by: Binding<'a>,
}

/// What the ceilings of a call say of its tool.
pub(super) struct Listings<'a>(Vec<Listing<'a>>);

/// The lower this is, the higher up the ceiling binds.
fn level(binding: Binding<'_>) -> (bool, usize) {
    (binding.is_of_actor, binding.branch)
}

impl<'a> Listings<'a> {
    /// Whether the tool has `capability` under `ceiling`, or else under a stated scope: by that ceiling's own list, or else by the
    /// highest that counts there. `None` if none does.
    fn has(&self, capability: &str, ceiling: Option<Binding<'_>>) -> Option<bool> {
        let counts = |it: &&Listing<'_>| {
            it.capability == capability
                && ceiling
                    .is_none_or(|ceiling| level(it.by) <= level(ceiling) && it.by.is_general >= ceiling.is_general)
        };
        let is_own = |it: &Listing<'_>| ceiling.is_some_and(|ceiling| std::ptr::eq(ceiling.ceiling, it.by.ceiling));
        let first = self.0.iter().filter(counts).min_by_key(|it| (!is_own(it), level(it.by), !it.has_tool));
        first.map(|listing| listing.has_tool)
    }

    /// The call's `stated` names as `ceiling`, or else a stated scope, knows them. A ceiling grants nothing for a capability that is only
    /// claimed, and any list is enough to deny a tool or to ask for an approval.
    pub fn names(&self, stated: &Names<'a>, ceiling: Option<Binding<'_>>) -> Names<'a> {
        let mut names = stated.clone();
        if ceiling.is_some() {
            names.aliases.append(&mut names.capabilities);
        }
        for Listing { capability, .. } in self.0.iter().filter(|listing| listing.has_tool) {
            let is_granted = self.has(capability, ceiling) == Some(true);
            if is_granted { &mut names.spans } else { &mut names.aliases }.push(capability);
        }
        names
    }
}

impl Tree {
    pub(super) fn listings<'a>(&'a self, site: Site<'a>, action: Action<'_>, names: &Names<'_>) -> Listings<'a> {
        let tools = || names.spans.iter().copied().chain([action.name()]);
        let listings = self.bindings(site).filter(|_| matches!(action, Action::Call(_))).flat_map(|by| {
            by.ceiling.capabilities.iter().map(move |it| Listing {
                capability: &it.name,
                has_tool: tools().any(|tool| any_matches(&it.tools, tool)),
                by,
            })
        });
        Listings(listings.collect())
    }

    /// A call may not claim a capability for which the ceilings list other tools.
    pub(crate) fn false_capability(&self, site: Site<'_>, action: Action<'_>, names: &Names<'_>) -> Option<Breach> {
        names.capabilities.first()?;
        let (listings, sender) = (self.listings(site, action, names), self.name(site.branch));
        let claimed = names.capabilities.iter().find(|claimed| listings.has(claimed, None) == Some(false))?;
        let message = format!(
            "The {action} by {sender:.64} claims the capability {claimed:.64}, for which its ceiling lists other tools."
        );
        Some(Breach::broken(Rule::OutsideScope, message))
    }
}
