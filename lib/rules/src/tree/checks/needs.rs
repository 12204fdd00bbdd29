//! Whether work needs an approval, and by how many people: for its cost, for its tool, or for the value of an argument.

use counterfoil_proto::event::{ApprovalRule, Bound};
use counterfoil_record::{Fields, pattern::matches};

use super::attempt::Names;
use crate::{
    rule::{Breach, Rule},
    scope::{Arguments, any},
    tree::{Site, Tree},
    work::{Action, Amounts},
};

/// Why work needs an approval.
pub(crate) struct Need {
    /// How many different people must give it.
    pub people: u32,
    /// To follow the words for the work. It holds no value of an argument.
    pub why: String,
    pub is_on_content: bool,
}

/// The content in which a call's arguments are looked for.
pub(crate) enum Input {
    /// That of each of its own reports that has any.
    Reports(Vec<Fields>),
    /// That of a span of another layer. A layer may shape the arguments in its own way, so one that it lacks is not held against it.
    Span(Fields),
}

/// What the scope and the ceilings of some work ask for.
#[derive(Default)]
pub(crate) struct Needs {
    /// The need for the most people among those that are certain.
    pub certain: Option<Need>,
    /// The same among those that rest on arguments which cannot be read.
    pub possible: Option<Need>,
    /// Whether a cost and a threshold are in different currencies.
    pub has_two_currencies: bool,
    /// Whether any rule for this work has bounds.
    pub reads_arguments: bool,
}

fn raise(known: &mut Option<Need>, new: Need) {
    let rank = |need: &Need| (need.people, !need.is_on_content);
    if known.as_ref().is_none_or(|known| rank(known) < rank(&new)) {
        *known = Some(new);
    }
}

/// The first of `bounds` that `input` does not keep, or else whether it is certain that it keeps all.
fn passed_bound<'a>(bounds: &'a [Bound], input: &Input) -> Result<&'a Bound, bool> {
    let (inputs, may_lack) = match input {
        Input::Reports(reports) => (&reports[..], false),
        Input::Span(span) => (std::slice::from_ref(span), true),
    };
    let mut is_certain = !inputs.is_empty();
    for fields in inputs {
        let Some(json) = fields.get("arguments").and_then(Option::as_ref) else {
            is_certain = false;
            continue;
        };
        // Arguments that are no JSON object have none that keeps a bound.
        let arguments = Arguments::parse(json).unwrap_or_default();
        if let Some(bound) =
            bounds.iter().find(|it| (!may_lack || arguments.has(it)) && arguments.satisfy(it) == Some(false))
        {
            return Ok(bound);
        }
        is_certain &= any(bounds.iter().map(|bound| arguments.satisfy(bound).map(|keeps| !keeps))).is_some();
    }
    Err(is_certain)
}

impl Needs {
    /// The most people that any need may be for. 0 if there is none.
    pub fn people(&self) -> u32 {
        self.certain.iter().chain(&self.possible).map(|need| need.people).max().unwrap_or(0)
    }

    /// What is unknown, beyond the need that is certain.
    pub fn doubt(&self) -> Option<Breach> {
        let certain = self.certain.as_ref().map_or(0, |need| need.people);
        let unread = "A call needs an approval unless its arguments keep a bound, and they cannot be read.";
        let unread = (self.people() > certain).then(|| Breach::unknown(Rule::Unapproved, unread).on_content());
        (self.has_two_currencies && certain == 0).then(|| Breach::two_currencies(Rule::Unapproved)).or(unread)
    }

    fn add_rule(&mut self, rule: &ApprovalRule, people: u32, action: Action<'_>, input: &dyn Fn() -> Input) {
        let need = |why: String, is_on_content| Need { people, why, is_on_content };
        if rule.unless.is_empty() || !matches!(action, Action::Call(_)) {
            return raise(&mut self.certain, need("always needs an approval".into(), false));
        }
        self.reads_arguments = true;
        match passed_bound(&rule.unless, &input()) {
            Ok(bound) => {
                raise(&mut self.certain, need(format!("needs an approval for its `{:.64}`", bound.argument), true))
            }
            Err(false) => {
                raise(&mut self.possible, need("needs an approval, since its arguments cannot be read".into(), true))
            }
            Err(true) => (),
        }
    }
}

impl Tree {
    /// Whether any work at `site` can need an approval.
    pub(crate) fn asks_for_approvals(&self, site: Site<'_>) -> bool {
        self.all_terms(site).any(|terms| terms.threshold.is_some() || terms.approvals.is_some())
    }

    /// How many people must approve work at `site`, unless a rule asks for more.
    pub(crate) fn usual_people(&self, site: Site<'_>) -> u32 {
        self.all_terms(site).filter_map(|terms| terms.approval_people).max().unwrap_or(1)
    }

    /// What `action` needs if it comes to `cost`.
    pub(crate) fn needs(
        &self,
        site: Site<'_>,
        action: Action<'_>,
        names: &Names<'_>,
        cost: Option<&Amounts>,
        input: &dyn Fn() -> Input,
    ) -> Needs {
        let (mut needs, usual) = (Needs::default(), self.usual_people(site));
        self.each_attempt(site, None, action, names, |attempt| {
            if let Some((cost, threshold)) = cost.zip(attempt.terms.threshold.as_ref()) {
                let above =
                    || format!("can cost {}, which is above {threshold}", cost.in_currency(&threshold.currency));
                match cost.exceeds(threshold) {
                    Some(true) => raise(&mut needs.certain, Need { people: usual, why: above(), is_on_content: false }),
                    Some(false) => (),
                    None => needs.has_two_currencies = true,
                }
            }
            for rule in attempt.terms.approvals.iter().flat_map(|rules| &rules.items) {
                if attempt.all_names().any(|name| matches(&rule.action, name)) {
                    needs.add_rule(rule, rule.people.unwrap_or(1).max(usual), action, input);
                }
            }
        });
        needs
    }
}
