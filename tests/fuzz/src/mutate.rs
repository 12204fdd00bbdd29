//! Changing one value of a JSON text. Most changes of bytes break the syntax, and so never reach the code behind it.

use std::{collections::BTreeSet, sync::LazyLock};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::Value;

use crate::seeds;

/// Values at the edges of what parsers take. Those in capitals stand for what a [`Value`] cannot hold.
const EDGES: &str = r#"[
    null, true, 0, -1, 1, 0.5, 1e19, 1e308, 2147483648, 4294967295, 9223372036854775807, -9223372036854775808,
    18446744073709551615, "9223372036854775807", "18446744073709551615", "1e999999999", "1e-999999999", "", " ", "\u0000",
    "é😀", "*", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999999Z", "315576000000s", "-1s", [], {}, [[]], [null], "{}",
    "NAN", "HUGE", "HALF"
]"#;
const UNHELD: [(&str, &str); 3] = [("\"NAN\"", "NaN"), ("\"HUGE\"", "1e999"), ("\"HALF\"", r#""\ud800""#)];

/// The names that the parsers look for: the strings in the code that reads traces, and the fields of events.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let lines = |place, ending| seeds::lines(&[place], &[ending]).into_iter().flat_map(String::from_utf8);
    let mut words = BTreeSet::new();
    for line in lines("lib/traces/src", ".rs") {
        words.extend(line.split('"').skip(1).step_by(2).filter(|word| !word.contains(' ')).map(String::from));
    }
    for line in lines("proto/counterfoil/event", ".proto") {
        words.extend(line.split_once(" = ").and_then(|(field, _)| field.rsplit(' ').next()).map(String::from));
    }
    words.into_iter().collect()
});

type MutateBytes = fn(&[u8]) -> Vec<u8>;

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(members) => members.values().map(count).sum(),
        _ => 0,
    }
}

/// The value that has `skipped` others before it, where each comes before those in it.
fn nth<'a>(value: &'a mut Value, skipped: &mut usize) -> Option<&'a mut Value> {
    let Some(fewer) = skipped.checked_sub(1) else { return Some(value) };
    *skipped = fewer;
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| nth(item, skipped)),
        Value::Object(members) => members.values_mut().find_map(|member| nth(member, skipped)),
        _ => None,
    }
}

fn change(value: &mut Value, other: Value, random: &mut SmallRng, bytes: MutateBytes) -> Option<()> {
    let text = |text: &str| String::from_utf8_lossy(&bytes(text.as_bytes())).into_owned();
    let word = WORDS.choose(random)?.clone();
    match (random.random_range(0..11), value) {
        (8.., Value::String(string)) => *string = word,
        (8.., Value::Object(members)) if members.contains_key("key") => members["key"] = word.into(),
        (8.., Value::Object(members)) => drop(members.insert(word, other)),
        (0..4, Value::String(string)) => {
            let inner = string.starts_with(['{', '[']).then(|| mutate_json(string.as_bytes(), random.random(), bytes));
            *string = inner.flatten().and_then(|json| String::from_utf8(json).ok()).unwrap_or_else(|| text(string));
        }
        (0..2, Value::Array(items)) if !items.is_empty() => drop(items.remove(random.random_range(0..items.len()))),
        (2..5, Value::Array(items)) if !items.is_empty() => {
            let copy = items[random.random_range(0..items.len())].clone();
            items.insert(random.random_range(0..=items.len()), copy);
        }
        (choice @ 0..5, Value::Object(members)) if !members.is_empty() => {
            let name = members.keys().nth(random.random_range(0..members.len()))?.clone();
            match (choice, other) {
                (0 | 1, _) => drop(members.remove(&name)),
                (2 | 3, Value::Object(more)) => members.extend(more),
                _ => drop(members.insert(text(&name), members[&name].clone())),
            }
        }
        (4 | 5, value) => *value = other,
        (_, value) => {
            let mut edges: Vec<Value> = serde_json::from_str(EDGES).ok()?;
            *value = edges.swap_remove(random.random_range(0..edges.len()));
        }
    }
    Some(())
}

/// `input` with one value changed, if it is a sequence of JSON values. One `seed` in four gives `None` all the same, so that the
/// syntax is tried too.
pub fn mutate_json(input: &[u8], seed: u64, bytes: MutateBytes) -> Option<Vec<u8>> {
    let mut random = SmallRng::seed_from_u64(seed);
    if random.random_ratio(1, 4) {
        return None;
    }
    let mut all: Value =
        serde_json::Deserializer::from_slice(input).into_iter::<Value>().collect::<Result<_, _>>().ok()?;
    let values = count(&all);
    let other = nth(&mut all, &mut random.random_range(0..values))?.clone();
    change(nth(&mut all, &mut random.random_range(0..values))?, other, &mut random, bytes)?;
    let lines = Vec::from_iter(all.as_array()?.iter().map(Value::to_string)).join("\n");
    Some(UNHELD.iter().fold(lines, |lines, (name, json)| lines.replace(name, json)).into())
}
