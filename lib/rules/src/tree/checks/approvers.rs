//! Who may approve, and whether each who did had that right.

use crate::{
    rule::{Breach, Rule},
    tree::{Found, Site, Tree, Voucher},
};

impl Tree {
    /// What is wrong with the approver of `given`, for work at `site` and by the ceilings there. For an answer at the ledger, only the
    /// agents count that the goal had then.
    pub(crate) fn approver_fault(&self, given: u32, site: Site<'_>) -> Option<Breach> {
        let (approval, voucher) = self.given(given)?;
        let is_agent =
            self.identities.is_agent(&approval.by, if voucher == Voucher::Ledger { given } else { u32::MAX });
        self.authority(&approval.by, is_agent, site)
    }

    /// Who may approve at `site`: those whom all its ceilings that name any have in common, or else those of its scope. With whether
    /// that is known to be the whole truth.
    pub(crate) fn approvers(&self, site: Site<'_>) -> (Option<Vec<String>>, bool) {
        let mut fixed = self.bindings(site).filter_map(|it| it.terms.approvers.as_ref());
        let Some(mut common) = fixed.next().map(|names| names.items.clone()) else {
            let stated = self.branches[site.branch].terms.approvers.as_ref();
            return (stated.map(|names| names.items.clone()), self.is_scoped(site));
        };
        fixed.for_each(|names| common.retain(|name| names.items.contains(name)));
        (Some(common), true)
    }

    /// What is wrong with `by` approving at `site`. `is_agent` says whether that is the name of an agent of the goal.
    pub(crate) fn authority(&self, by: &str, is_agent: bool, site: Site<'_>) -> Option<Breach> {
        let broken = |why| Some(Breach::broken(Rule::SelfApproved, format!("The approver {by:.64} {why}.")));
        match self.approvers(site) {
            _ if by.is_empty() => Some(Breach::unknown(Rule::SelfApproved, "An approval does not say who gave it.")),
            _ if is_agent => broken("is an agent of this goal"),
            (Some(approvers), _) if !approvers.iter().any(|approver| approver == by) => {
                broken("has no authority for this branch")
            }
            (Some(_), true) => None,
            _ => Some(Breach::unknown(Rule::SelfApproved, "No scope says who may approve.")),
        }
    }

    /// Each approval of `request` that `voucher` vouches for, and whose giver may approve work at `site`: that person and its index.
    pub(crate) fn consents(&self, request: &str, voucher: Voucher, site: Site<'_>) -> Vec<(&str, u32)> {
        let all = self.approvals.consents.get(request).into_iter().flatten();
        let valid = all.filter(|given| self.approver_fault(**given, site).is_none_or(|fault| !fault.is_certain()));
        let by = |given: &u32| self.given(*given).filter(|it| it.1 == voucher).map(|it| (it.0.by.as_str(), *given));
        valid.filter_map(by).collect()
    }

    /// Holds each approver against the branch in which the approval lies, and the one in which it served, as things stood when it
    /// was given.
    pub(super) fn survey_approvers(&self, found: &mut Vec<Found>) {
        for (&given, user) in &self.approvals.given {
            let Some((item, (approval, voucher))) = self.reported_by(given).zip(self.given(given)) else { continue };
            if given < self.checked_before && voucher == Voucher::Ledger {
                continue;
            }
            let of_work = |at: usize| Site { index: given, ..self.site(&self.items[at]) };
            let asked = self.approvals.actors.get(&approval.request).filter(|_| voucher == Voucher::Ledger);
            let own = asked.map_or(of_work(item), |actor| Site { actor, ..of_work(item) });
            // The ledger checked the approver of what it allowed, by the ceilings of that time.
            let user = user.filter(|at| self.course(&self.items[*at]).is_some_and(|course| course.allowed().is_none()));
            let faults = user.map(of_work).into_iter().chain([own]).filter_map(|site| self.approver_fault(given, site));
            found.extend(faults.min_by_key(|breach| breach.standing).map(|breach| Found::new(item, breach)));
        }
    }
}
