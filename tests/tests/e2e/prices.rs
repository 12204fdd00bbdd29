//! Model calls that are asked for, and tokens that count as money.

use counterfoil_proto::event::Event;
use serde_json::{Value, json};

use crate::{goal::*, world::*};

/// At the example's prices for `large-*`, it can cost 3 EUR.
fn request(id: &str, model: &str) -> Event {
    let step = json!({"operation": "chat", "model": model, "max_input_tokens": 500_000, "max_output_tokens": 100_000});
    event("g", id, "open", json!({"step": step}))
}

/// At those prices it has cost 1.50 EUR.
fn report(id: &str, parent: &str) -> Event {
    let cost = json!({"input_tokens": 400_000, "output_tokens": 20_000});
    event("g", id, parent, json!({"step": {"operation": "chat", "model": "large-2", "outcome": "ok", "cost": cost}}))
}

#[test]
fn a_loop_of_model_calls_ends_at_its_budget_and_the_record_keeps_each_price() {
    let mut world = World::new();
    world.record(&[opening("g", json!({"budget": {"money": euros(5)}}))]);
    world.cli("prices show").says(0, "No model has a price");
    world.cli("prices set examples/limits/prices.toml --as admin-1").says(0, "Version 1 of the prices");
    world.restart_ledger(&[]);
    world.cli("prices set examples/limits/prices.toml").says(0, "Nothing has changed");
    for (text, why) in
        [("", "`prices clear` removes"), ("[m]\ninput = '1 EUR'\noutput = '1 USD'", "m: output: must be")]
    {
        world.write("bad.toml", text);
        world.cli("prices set bad.toml").says(2, why);
    }
    world.authorize(&[request("unpriced", "other")], "").says(1, "no price for that model");

    for id in ["first", "second"] {
        world.authorize(&[request(id, "large-2")], "").says(0, "allowed, with 3.00 EUR reserved");
        world.record(&[report(&format!("{id}-end"), id)]);
    }
    world.authorize(&[request("third", "large-2")], "").says(1, "denied (budget-overcommitted)");
    let shown = world.cli("show g").says(0, "model call to large-2  (denied: With this");
    assert!(shown.contains("no findings") && shown.contains("3.00 EUR + 840000 tokens"), "{shown}");

    world.write("dearer.toml", "['large-*']\ninput = '6 EUR'\noutput = '30 EUR'");
    world.cli("prices set dearer.toml").says(0, "large-*  6.00 EUR");
    world.record(&[report("unasked", "open")]);
    world.cli("prices clear").says(0, "No model has a price");
    assert_eq!(world.cli("prices show --json").json_lines()[0]["version"], Value::from(3));
    let receipt = world.cli("show g --receipt").says(0, "6.00 EUR + 1260000 tokens");
    for price in ["15.00 EUR for a million out (version 1)", "30.00 EUR for a million out (version 2)"] {
        assert!(receipt.contains(price), "{receipt}");
    }
    assert!(rules(&world.findings_offline_too("g")).contains(&"budget-exceeded"));
}
