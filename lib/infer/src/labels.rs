//! What users say with `counterfoil.*` attributes, on whichever span they can reach.

use counterfoil_proto::event::event::Kind;

use crate::Trace;

impl Trace {
    /// The scope on a span is that of the agents right below it, unless they have their own.
    pub(crate) fn pass_scopes_down(&mut self) {
        if self.facts.iter().all(|fact| fact.traced.as_ref().is_none_or(|traced| traced.scope.is_none())) {
            return;
        }
        let label = |trace: &Self, at: usize| trace.traced(at).is_some_and(|traced| traced.scope.is_some());
        let holders = self.nearest(|at| self.agent(at).is_some());
        let labels = self.nearest(|at| self.agent(at).is_some() || label(self, at));
        for at in self.top_down() {
            let source = Some(at).filter(|at| label(self, *at)).or(labels[at].filter(|up| self.agent(*up).is_none()));
            let scope = source.and_then(|source| self.traced(source)?.scope.as_ref());
            // Some frameworks copy an agent's attributes to the spans of its calls.
            let scope = scope.filter(|scope| holders[at].and_then(|holder| self.scope(holder)) != Some(scope));
            if let (Some(scope), true) = (scope.cloned(), self.run(at).is_some())
                && let Some(Kind::Handover(run)) = &mut self.edit(at).kind
            {
                run.scope.get_or_insert(scope);
            }
        }
    }
}
