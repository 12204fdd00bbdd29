//! A cost from several reports.

use counterfoil_proto::event::{Cost, Money};

/// What the reports of some work say that it cost. A figure that comes with the end beats an estimate, and of two alike
/// the higher counts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bill {
    money: Option<Money>,
    is_money_final: bool,
    /// In, then out.
    tokens: [u64; 2],
    are_tokens_final: bool,
    /// Whether a report says that it is not charged, and whether an end says that it is.
    is_waived: bool,
    is_billed: bool,
}

impl Bill {
    /// Takes one more report. Says whether it is an end that charges other money than an earlier end.
    pub fn hear(&mut self, cost: Option<&Cost>, is_final: bool) -> bool {
        let Some(cost) = cost else { return false };
        let charged = |money: &Money, is_waived: bool| (!is_waived && money.micros > 0).then(|| money.clone());
        let differs = is_final
            && self.is_money_final
            && (cost.money.is_some() || cost.unbilled)
            && self.money.as_ref().and_then(|money| charged(money, self.is_unbilled()))
                != cost.money.as_ref().and_then(|money| charged(money, cost.unbilled));
        if let Some(money) = &cost.money
            && self.money.as_ref().is_none_or(|known| (self.is_money_final, known.micros) < (is_final, money.micros))
        {
            (self.money, self.is_money_final) = (Some(money.clone()), is_final);
        }
        let (tokens, sum) = ([cost.input_tokens, cost.output_tokens], |[a, b]: [u64; 2]| a.saturating_add(b));
        if sum(tokens) > 0 && (self.are_tokens_final, sum(self.tokens)) < (is_final, sum(tokens)) {
            (self.tokens, self.are_tokens_final) = (tokens, is_final);
        }
        self.is_waived |= cost.unbilled;
        self.is_billed |= is_final && !cost.unbilled && *cost != Cost::default();
        differs
    }

    fn is_unbilled(&self) -> bool {
        self.is_waived && !self.is_billed
    }

    /// Whether any report states money.
    pub fn has_money(&self) -> bool {
        self.money.is_some()
    }

    /// The cost. Only work that `has_failed` can be unbilled. Unless an end states money, `reserved` stands for it.
    pub fn cost(&self, has_failed: bool, reserved: impl FnOnce() -> Option<Money>) -> Option<Cost> {
        let (unbilled, [input_tokens, output_tokens]) = (has_failed && self.is_unbilled(), self.tokens);
        let assumed = if unbilled || self.is_money_final { None } else { reserved() };
        crate::said(Cost { money: assumed.or_else(|| self.money.clone()), input_tokens, output_tokens, unbilled })
    }
}

/// Work that is charged for has run, however it ended.
pub(super) fn is_billed(cost: Option<&Cost>) -> bool {
    cost.is_some_and(|cost| !cost.unbilled && cost.money.as_ref().is_some_and(|money| money.micros > 0))
}
