//! Files of ceilings and prices, as people type them.

use counterfoil_traces::scopes::{ceilings_from_toml, from_toml, prices_from_toml};
use serde_json::json;

#[test]
fn ceilings_are_read_in_each_way_that_toml_has() {
    let text = "\u{feff}# Payments\r\n[\"billing-*\"]\r\nallow = [\"reading\"]\r\nleast_retention = \"180d\"\r\nbudget.per_day = \"12.50 EUR\"\r\n\
        [\"billing-*\".capabilities]\nreading = [\"orders.*\"]\n\
        [[\"billing-*\".approvals]]\naction = \"bank.transfer\"\nunless.amount.max = 1_000.5\npeople = 2\n";
    let rule =
        json!({"action": "bank.transfer", "unless": [{"argument": "amount", "range": {"max": "1000.5"}}], "people": 2});
    let expected = json!([{
        "agent": "billing-*", "least_retention": "15552000s", "capabilities": [{"name": "reading", "tools": ["orders.*"]}],
        "scope": {
            "allow": {"items": [{"pattern": "reading"}]}, "approvals": {"items": [rule]},
            "budget": {"per_day": {"micros": 12_500_000, "currency": "EUR"}},
        },
    }]);
    assert_eq!(ceilings_from_toml(text).unwrap(), serde_json::from_value::<Vec<_>>(expected).unwrap());
    assert_eq!(ceilings_from_toml("# None for now.\n").unwrap(), []);
}

#[test]
fn a_mistake_in_ceilings_is_named_with_its_place() {
    let cases = [
        ("[a]\n\nalow = []", "line 3: unknown field `alow`"),
        ("[*]\nallow = []", "write it in quotes: [\"*\"]"),
        ("[billing.agent]\nallow = []", "write it in quotes: [\"billing.agent\"]"),
        ("allow = [\"search\"]", "line 1: "),
        ("[a]\ndata_policy = { retention = \"1d\" }", "a: data_policy: a ceiling has none. Give `least_retention`"),
        ("[a]\napprovals = [\"pay\"]", "a table such as { action"),
        ("[a]\napprovals = [{ action = \"pay\", unless = { amount = { above = 5 } } }]", "{ min = 0, max = 100 }"),
        ("[a]\napprovals = [{ action = \"pay\", people = 0 }]", "people"),
        ("[a.capabilities]\n\"read*\" = []", "must be a name, and no pattern"),
        ("[a]\nbudget = { money = 5 }", "line 2: "),
    ];
    for (text, words) in cases {
        let why = ceilings_from_toml(text).unwrap_err();
        assert!(why.contains(words), "{text}: {why}");
    }
    assert!(from_toml("[a]\nleast_retention = \"1d\"").unwrap_err().contains("only a ceiling"));
}

#[test]
fn prices_are_money_in_one_currency_under_a_models_name() {
    let prices = prices_from_toml("[\"gpt-4.1*\"]\ninput = \"0.075 USD\"\noutput = \"8 USD\"").unwrap();
    assert_eq!((prices[0].model.as_str(), prices[0].input.as_ref().unwrap().micros), ("gpt-4.1*", 75_000));
    let cases = [
        ("[gpt-4.1]\ninput = \"2 USD\"\noutput = \"8 USD\"", "write it in quotes: [\"gpt-4.1\"]"),
        ("[openai/o3]\ninput = \"2 USD\"\noutput = \"8 USD\"", "write it in quotes: [\"openai/o3\"]"),
        ("[m]\ninput = \"2 USD\"", "missing field `output`"),
        ("[m]\ninput = \"2 USD\"\noutput = \"8 EUR\"", "m: output: must be in the currency of `input`"),
        ("[m]\ninput = 2.5\noutput = \"8 USD\"", "line 2: "),
        ("[m]\ninput = \"-2 USD\"\noutput = \"8 USD\"", "line 2: "),
    ];
    for (text, words) in cases {
        let why = prices_from_toml(text).unwrap_err();
        assert!(why.contains(words), "{text}: {why}");
    }
}
