//! Whether the ceilings, prices and bans that a person gives the ledger are well formed.

use std::collections::HashSet;

use counterfoil_proto::event::{Ban, Capability, Ceiling, Price};
use prost::Message;

use super::{
    Checked, at_most, duration, each, ensure, identifier, money, optional, pattern, required, scope, validate_grace,
    within,
};
use crate::{limits, malformed};

fn distinct<'a>(field: &str, names: impl Iterator<Item = &'a String>) -> Checked {
    let (mut names, mut seen) = (names, HashSet::new());
    let repeated = names.find(|name| !seen.insert(*name));
    repeated.map_or(Ok(()), |name| Err(malformed(field, format!("{name:?} is there twice; give it once"))))
}

/// Checks one ceiling by itself.
pub fn validate_ceiling(ceiling: &Ceiling) -> Checked {
    within("agent", identifier(&ceiling.agent))?;
    if let Some(given) = &ceiling.scope {
        scope(given)?;
        let why = "a ceiling has none. Give `least_retention`, or the ledger's --retention";
        within("data_policy", ensure(given.data_policy.is_none(), why))?;
    }
    optional("least_retention", &ceiling.least_retention, duration)?;
    let capability = |it: &Capability| {
        within("name", pattern(&it.name).and(ensure(!it.name.contains('*'), "must be a name, and no pattern")))?;
        each("tools", &it.tools, limits::LIST_ENTRIES, |tool| pattern(tool))
    };
    each("capabilities", &ceiling.capabilities, limits::LIST_ENTRIES, capability)
}

/// Checks the ceilings of one group.
pub fn validate_ceilings(ceilings: &[Ceiling]) -> Checked {
    let bytes = ceilings.iter().map(Message::encoded_len).sum();
    within("items", at_most(bytes, "bytes", limits::CEILINGS_BYTES))?;
    each("items", ceilings, limits::LIST_ENTRIES, validate_ceiling)?;
    distinct("items", ceilings.iter().map(|ceiling| &ceiling.agent))
}

/// Checks one price by itself.
pub fn validate_price(price: &Price) -> Checked {
    within("model", identifier(&price.model))?;
    required("input", &price.input, money)?;
    required("output", &price.output, money)?;
    let [input, output] = [&price.input, &price.output].map(|it| it.as_ref().map(|money| &money.currency));
    within("output", ensure(input == output, "must be in the currency of `input`"))
}

/// Checks a ledger's prices.
pub fn validate_prices(prices: &[Price]) -> Checked {
    within("items", at_most(prices.iter().map(Message::encoded_len).sum(), "bytes", limits::PRICES_BYTES))?;
    each("items", prices, limits::LIST_ENTRIES, validate_price)?;
    distinct("items", prices.iter().map(|price| &price.model))
}

/// Checks whom a ban is for, and its grace period.
pub fn validate_ban(ban: &Ban) -> Checked {
    within("agent", identifier(&ban.agent))?;
    if !ban.agent_version.is_empty() {
        within("agent_version", identifier(&ban.agent_version))?;
    }
    optional("grace", &ban.grace, validate_grace)
}
