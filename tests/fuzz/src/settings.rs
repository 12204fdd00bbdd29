//! The files that people write: scopes, ceilings, prices, incident statements and producers' keys.

use counterfoil_extract::{Deadline, Statement, filled};
use counterfoil_proto::from_json;
use counterfoil_record::{price::money_for, signatures::Producers, validate_ceiling};
use counterfoil_traces::scopes::{ceilings_from_toml, from_toml, prices_from_toml};
use counterfoil_views::{ceiling_in_words, price_in_words};

use crate::seeds;

pub fn seeds() -> Vec<Vec<u8>> {
    let key = include_str!("../seeds/tlog/policy").lines().find_map(|line| line.strip_prefix("log ")).expect("a key");
    let producers = format!("# The desks.\n{key} user-17 # Ann\n");
    seeds::files(&["examples", "tests/cases"], &[".toml"]).into_iter().chain([producers.into()]).collect()
}

/// What is read survives being written and read again, a ledger takes it, and no price makes a token free by rounding.
pub fn any_file(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    for scope in from_toml(text).unwrap_or_default().into_values() {
        assert_eq!(from_json(&serde_json::to_string(&scope).expect("a scope is JSON")), Ok(scope));
    }
    for ceiling in ceilings_from_toml(text).unwrap_or_default() {
        assert_eq!(validate_ceiling(&ceiling), Ok(()));
        ceiling_in_words(&ceiling);
        assert_eq!(from_json(&serde_json::to_string(&ceiling).expect("a ceiling is JSON")), Ok(ceiling));
    }
    for price in prices_from_toml(text).unwrap_or_default() {
        let costs = [0, 1, 1_000_000, u64::MAX].map(|tokens| money_for(&price, tokens, 0).expect("amounts").micros);
        assert!(costs.is_sorted() && (costs[1] > 0) == (costs[2] > 0), "{}", price_in_words(&price));
        assert_eq!(price.input.map(|money| money.micros), Some(costs[2]));
    }
    if let Ok(statement) = Statement::parse(text) {
        Deadline::new(&statement.incident(), &statement.zone());
        let written = filled(|field| statement.values(field.key));
        let again = Statement::parse(&written).expect("a statement that was read can be written");
        assert_eq!(filled(|field| again.values(field.key)), written);
    }
    if text.parse::<Producers>().is_ok() {
        assert!(format!("{text}\r\n{text}").parse::<Producers>().is_ok());
    }
}
