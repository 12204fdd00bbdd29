//! The arithmetic of costs, shares and reservations. Sums are 128 bits wide, so no goal can overflow them.

use std::ops::{AddAssign, SubAssign};

use arrayvec::ArrayString;
use counterfoil_proto::{
    Duration,
    event::{Cost, Money},
    ledger::Amount,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::rule::{Breach, Rule};

/// Currencies past so many in one sum are counted together, under ISO 4217's code for no currency.
const CURRENCIES: usize = 16;
const NO_CURRENCY: &str = "XXX";

/// A currency's code, which has at most 12 letters.
type Currency = ArrayString<12>;

fn currency(code: &str) -> Currency {
    Currency::from(code).unwrap_or_else(|_| currency(NO_CURRENCY))
}

/// Millionths of any currencies. Nothing is ever converted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts(SmallVec<[(Currency, i128); 1]>);

impl Amounts {
    pub(crate) fn of(money: Option<&Money>) -> Self {
        Self(money.map(|money| (currency(&money.currency), money.micros.into())).into_iter().collect())
    }

    fn get(&self, currency: &str) -> i128 {
        self.0.iter().find(|(own, _)| own == currency).map_or(0, |(_, micros)| *micros)
    }

    /// Combines each amount of `other` with its own.
    fn merge(&mut self, other: &Self, combine: impl Fn(i128, i128) -> i128) {
        for (code, micros) in &other.0 {
            let has_room = self.0.len() < CURRENCIES || self.0.iter().any(|(own, _)| own == code);
            let code = if has_room { *code } else { currency(NO_CURRENCY) };
            match self.0.iter_mut().find(|(own, _)| *own == code) {
                Some((_, own)) => *own = combine(*own, *micros),
                None => self.0.push((code, combine(0, *micros))),
            }
        }
    }

    /// Whether no amount was ever stated, not even zero.
    pub(crate) fn is_unstated(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the amounts in all but some currencies.
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.0.retain(|(code, _)| is_wanted(code));
    }

    /// Raises each amount to at least that of `other`.
    pub(crate) fn raise(&mut self, other: &Self) {
        self.merge(other, i128::max);
    }

    /// Whether any amount is above zero.
    pub fn is_positive(&self) -> bool {
        self.0.iter().any(|(_, micros)| *micros > 0)
    }

    /// Whether it is more than `limit`. `None` if that depends on a rate of exchange.
    pub(crate) fn exceeds(&self, limit: &Money) -> Option<bool> {
        let is_over = self.get(&limit.currency) > limit.micros.into();
        let has_foreign = self.0.iter().any(|(currency, micros)| **currency != *limit.currency && *micros > 0);
        (is_over || !has_foreign).then_some(is_over)
    }

    /// Its amount in one currency.
    pub fn in_currency(&self, currency: &str) -> Money {
        Money { micros: self.get(currency).clamp(0, i64::MAX.into()) as i64, currency: currency.to_owned() }
    }

    /// The amounts that are above zero, by currency.
    pub fn amounts(&self) -> Vec<Money> {
        let mut amounts: Vec<Money> = self.0.iter().map(|(currency, _)| self.in_currency(currency)).collect();
        amounts.retain(|money| money.micros > 0);
        amounts.sort_by(|a, b| a.currency.cmp(&b.currency));
        amounts
    }

    /// It as one amount, if it is in one currency.
    pub fn sole(&self) -> Option<Money> {
        match &self.amounts()[..] {
            [] => self.0.first().map(|(currency, _)| self.in_currency(currency)),
            [money] => Some(money.clone()),
            _ => None,
        }
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.merge(other, |own, other| own + other);
    }
}

impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        self.merge(other, |own, other| own - other);
    }
}

/// All that a budget counts, but for time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spend {
    /// Money.
    pub money: Amounts,
    /// Tokens, in and out together.
    pub tokens: i128,
    /// Those that came out.
    pub output_tokens: i128,
    /// Tool calls and handovers.
    pub actions: i128,
}

impl Spend {
    /// What `cost` states, and so many `actions`.
    pub(crate) fn of(cost: Option<&Cost>, actions: i128) -> Self {
        let Some(cost) = cost else { return Self { actions, ..Self::default() } };
        let output_tokens = cost.output_tokens.into();
        let tokens = i128::from(cost.input_tokens) + output_tokens;
        Self { money: Amounts::of(cost.money.as_ref()), tokens, output_tokens, actions }
    }

    /// The sum.
    pub fn plus(mut self, other: &Self) -> Self {
        self += other;
        self
    }

    /// The difference.
    pub fn minus(mut self, other: &Self) -> Self {
        self -= other;
        self
    }

    /// Raises each measure to at least that of `other`.
    pub(crate) fn raise(&mut self, other: &Self) {
        self.money.raise(&other.money);
        self.raise_counts(other);
    }

    pub(crate) fn raise_counts(&mut self, other: &Self) {
        (self.tokens, self.actions) = (self.tokens.max(other.tokens), self.actions.max(other.actions));
    }

    pub(crate) fn is_positive(&self) -> bool {
        self.money.is_positive() || self.tokens > 0 || self.actions > 0
    }

    /// As the API gives it.
    pub fn amount(&self) -> Amount {
        let clamp = |count: i128| count.clamp(0, u64::MAX.into()) as u64;
        Amount {
            money: self.money.amounts(),
            input_tokens: clamp(self.tokens - self.output_tokens),
            output_tokens: clamp(self.output_tokens),
            actions: self.actions as u32,
        }
    }

    fn add_counts(&mut self, other: &Self, sign: i128) {
        self.tokens += sign * other.tokens;
        self.output_tokens += sign * other.output_tokens;
        self.actions += sign * other.actions;
    }
}

impl AddAssign<&Self> for Spend {
    fn add_assign(&mut self, other: &Self) {
        self.money += &other.money;
        self.add_counts(other, 1);
    }
}

impl SubAssign<&Self> for Spend {
    fn sub_assign(&mut self, other: &Self) {
        self.money -= &other.money;
        self.add_counts(other, -1);
    }
}

/// What work weighs on the budget above it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weight {
    /// What it has cost.
    pub spent: Spend,
    /// What is reserved beyond that.
    pub outstanding: Spend,
    /// Above zero until the work and all below it have ended.
    pub unsettled: i64,
}

impl Weight {
    /// That of work with its own `price` and with `below` under it. Until it settles it keeps all that it `reserved`.
    pub(crate) fn of(price: Spend, reserved: Spend, below: &Self, is_running: bool) -> Self {
        let spent = price.plus(&below.spent);
        if !is_running && below.unsettled == 0 {
            return Self { spent, ..Self::default() };
        }
        let mut outstanding = below.outstanding.clone();
        outstanding.raise(&reserved.minus(&spent));
        Self { outstanding, spent, unsettled: 1 }
    }

    /// What is spent or reserved.
    pub(crate) fn claimed(&self) -> Spend {
        self.spent.clone().plus(&self.outstanding)
    }

    /// The tokens and actions that `new` has spent beyond this, if it differs in nothing else.
    pub(crate) fn counts_to(&self, new: &Self) -> Option<Spend> {
        let is_same = (&self.spent.money, &self.outstanding, self.unsettled)
            == (&new.spent.money, &new.outstanding, new.unsettled);
        is_same.then(|| Spend { money: Amounts::default(), ..new.spent.clone().minus(&self.spent) })
    }

    /// Takes `old` out of this sum, and puts `new` in.
    pub(crate) fn replace(&mut self, old: &Self, new: &Self) {
        self.spent -= &old.spent;
        self.spent += &new.spent;
        self.outstanding -= &old.outstanding;
        self.outstanding += &new.outstanding;
        self.unsettled += new.unsettled - old.unsettled;
    }
}

/// The budget that a branch has of its own, and not by inheritance. It covers what lies below, and not the agent's price.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    /// Money.
    pub money: Option<Money>,
    /// Tokens.
    pub tokens: Option<u64>,
    /// Tool calls and handovers.
    pub actions: Option<u64>,
    /// Running time.
    pub time: Option<Duration>,
}

/// How a spend fails to keep a limit.
pub(crate) enum Overrun {
    /// The spend and the limit, in words.
    Certain(String, String),
    TwoCurrencies,
}

impl Overrun {
    /// As a breach of `rule`. `say` makes a sentence of the spend and the limit.
    pub fn breach(self, rule: Rule, say: impl FnOnce(String, String) -> String) -> Breach {
        match self {
            Self::Certain(used, limit) => Breach::broken(rule, say(used, limit)),
            Self::TwoCurrencies => Breach::two_currencies(rule),
        }
    }

    pub fn of(money: &Amounts, limit: &Money) -> Option<Self> {
        match money.exceeds(limit) {
            Some(false) => None,
            Some(true) => Some(Self::Certain(money.in_currency(&limit.currency).to_string(), limit.to_string())),
            None => Some(Self::TwoCurrencies),
        }
    }
}

impl Share {
    pub(crate) fn overrun(&self, spend: &Spend) -> Option<Overrun> {
        let count = |used: i128, limit: Option<u64>, unit: &str| {
            let limit = limit.filter(|limit| used > i128::from(*limit))?;
            Some(Overrun::Certain(format!("{used} {unit}"), limit.to_string()))
        };
        let counted =
            || count(spend.tokens, self.tokens, "tokens").or_else(|| count(spend.actions, self.actions, "actions"));
        match self.money.as_ref().and_then(|limit| Overrun::of(&spend.money, limit)) {
            certain @ Some(Overrun::Certain(..)) => certain,
            doubt => counted().or(doubt),
        }
    }
}
