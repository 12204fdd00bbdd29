//! Tokens as money, at the operator's prices.

use counterfoil_proto::event::{Cost, Event, Money, Price, Prices, event::Kind};

use crate::pattern::matches;

/// What the record of `event` is to hold of `prices`: for a step that is about a model, that model's price, which has no amounts if
/// it has none.
pub fn price_for(prices: &Prices, event: &Event) -> Option<Box<Price>> {
    let Some(Kind::Step(step)) = event.kind.as_ref().filter(|_| !prices.items.is_empty()) else { return None };
    let has_tokens = step.cost.as_ref().is_some_and(|cost| cost.input_tokens > 0 || cost.output_tokens > 0);
    if step.model.is_empty() && !has_tokens {
        return None;
    }
    let fitting = prices.items.iter().filter(|price| !step.model.is_empty() && matches(&price.model, &step.model));
    let price = fitting.max_by_key(|price| (price.model == step.model, price.model.len()));
    Some(Box::new(Price { version: prices.version, ..price.cloned().unwrap_or_default() }))
}

/// What so many tokens come to at `price`, rounded up to a millionth. `None` if it has no amounts.
pub fn money_for(price: &Price, input_tokens: u64, output_tokens: u64) -> Option<Money> {
    let (input, output) = (price.input.as_ref()?, price.output.as_ref()?);
    let part = |tokens: u64, per_million: &Money| u128::from(tokens) * u128::from(per_million.micros.unsigned_abs());
    let micros = (part(input_tokens, input) + part(output_tokens, output)).div_ceil(1_000_000);
    Some(Money { micros: micros.try_into().unwrap_or(i64::MAX), currency: input.currency.clone() })
}

/// The higher of the money that is `stated` and the money that is `priced`. Between two currencies, the priced.
pub fn dearer(stated: Option<Money>, priced: Option<Money>) -> Option<Money> {
    match (stated, priced) {
        (Some(stated), Some(priced)) if stated.currency == priced.currency && stated.micros > priced.micros => {
            Some(stated)
        }
        (stated, priced) => priced.or(stated),
    }
}

/// `cost`, with its tokens counted at `price`.
pub fn priced(mut cost: Cost, price: Option<&Price>) -> Cost {
    if let Some(price) = price.filter(|_| cost.input_tokens > 0 || cost.output_tokens > 0) {
        cost.money = dearer(cost.money.take(), money_for(price, cost.input_tokens, cost.output_tokens));
    }
    cost
}
