//! Taking the ledger's word for what rests on content that it withholds, and for nothing else.

use std::collections::BTreeSet;

use counterfoil_proto::{
    event::Scope,
    ledger::{Basis, Finding, GetTreeResponse, Verdict},
};
use counterfoil_rules::Rule;
use counterfoil_views::Judged;

use super::Scored;

/// The doubts that content would settle, or might.
fn on_content(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|doubt| doubt.verdict() != Verdict::Fail && doubt.basis() == Basis::Content)
}

fn is_same_case(a: &Finding, b: &Finding) -> bool {
    let first = |finding: &Finding| finding.events.first().map(|event| event.index);
    a.rule == b.rule && first(a) == first(b)
}

/// Whether the gate's options, by which it `judged`, leave `rule` the question that it is `by_default`, at the ledger.
fn is_same_question(rule: &str, judged: &Judged, by_default: &Judged) -> bool {
    let doubts = |judged: &Judged, keep: fn(&Finding) -> bool| {
        let mut findings = judged.whole().findings();
        findings.retain(|finding| finding.rule == rule && keep(finding));
        findings
    };
    let terms = |judged: &Judged| -> Vec<_> {
        let scopes = judged.branches_in_order().into_iter().map(|branch| judged.scope_in(branch).unwrap_or_default());
        let read = |scope: Scope| match rule.parse() {
            Ok(Rule::OutsideIntent) => Scope { intent: scope.intent, ..Scope::default() },
            Ok(Rule::BudgetRetry) => Scope { budget: scope.budget, ..Scope::default() },
            Ok(Rule::Unapproved) => {
                Scope { approvals: scope.approvals, approval_people: scope.approval_people, ..Scope::default() }
            }
            _ => Scope::default(),
        };
        scopes.map(read).collect()
    };
    // The ledger passes no work on an approval that is only claimed, so its doubts about those count too.
    let keep: fn(&Finding) -> bool =
        if rule == Rule::Unapproved.name() { |_| true } else { |doubt| doubt.basis.is_some() };
    doubts(judged, keep) == doubts(by_default, keep) && terms(judged) == terms(by_default)
}

impl Scored {
    /// Settles by the `ledger`'s answer what was `judged` with content withheld. `by_default` is the same records judged
    /// with no options, if the gate has any.
    pub(super) fn take_statement(&mut self, ledger: GetTreeResponse, judged: &Judged, by_default: Option<&Judged>) {
        let open: BTreeSet<String> = on_content(&self.unknown).map(|doubt| doubt.rule.clone()).collect();
        let is_asked = |rule: &&String| by_default.is_none_or(|by_default| is_same_question(rule, judged, by_default));
        self.stated = open.iter().filter(is_asked).cloned().collect();
        self.unknown.retain(|doubt| doubt.basis() != Basis::Content || !self.stated.contains(&doubt.rule));

        // Whatever the records do not show counts as resting on content, even if the ledger does not say so.
        let from_records = by_default.unwrap_or(judged).whole().findings();
        let needs_content = |finding: &Finding| {
            let is_shown =
                |own: &Finding| own.basis.is_none() && (&own.rule, &own.message) == (&finding.rule, &finding.message);
            finding.basis.is_some() || open.contains(&finding.rule) && !from_records.iter().any(is_shown)
        };
        let stated = |findings: Vec<Finding>| -> Vec<Finding> {
            let mark = |finding| Finding { basis: Some(Basis::Stated.into()), ..finding };
            findings.into_iter().filter(needs_content).map(mark).collect()
        };
        for doubt in stated(ledger.unknown) {
            if self.unknown.iter().all(|own| (&own.rule, &own.message) != (&doubt.rule, &doubt.message)) {
                self.unknown.push(doubt);
            }
        }
        self.add_failures(stated(ledger.findings));
        // Only so many findings of a rule are listed, and the ledger's score counts all.
        for (rule, times) in ledger.score.unwrap_or_default().broken {
            self.score.broken.entry(rule).and_modify(|own| *own = times.max(*own));
        }
        self.verdict = match (self.findings.is_empty(), self.unknown.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, false) => Verdict::Unknown,
            (true, true) => Verdict::Pass,
        };
        self.score.verdict = self.verdict.into();
    }

    /// Adds the `stated` findings. One that the records or an erasure show too is listed once.
    fn add_failures(&mut self, stated: Vec<Finding>) {
        let is_restated = |own: &mut Finding| {
            let times =
                stated.iter().filter(|it| is_same_case(it, own) || own.basis.is_some() && it.message == own.message);
            times.map(|it| it.count).sum::<u32>() >= own.count
        };
        for own in self.findings.extract_if(.., is_restated) {
            self.score.broken.entry(own.rule).and_modify(|times| *times = times.saturating_sub(own.count));
        }
        for finding in stated {
            *self.score.broken.entry(finding.rule.clone()).or_default() += finding.count;
            self.findings.push(finding);
        }
    }
}
