//! The secret remover, with its built-in rules and with an operator's.

use counterfoil_proto::event::Event;
use counterfoil_redact::Redactor;
use serde_json::Value;

use crate::seeds;

const KEY: &str = "sk-madeUp0123456789abcdefghij";
/// A longer pattern can take the fuzzer's whole time to compile.
const PATTERN_BYTES: usize = 32;

pub fn seeds() -> Vec<Vec<u8>> {
    seeds::literals("lib/redact/tests").into_iter().map(|text| text.replace(['«', '»'], "").into()).collect()
}

/// A second pass removes nothing, the original is recognised in what is left, no character is split, and JSON stays JSON.
fn check(redactor: &Redactor, input: &[u8]) {
    let mut event = Event { binary_content: [("data".into(), input.to_vec().into())].into(), ..Event::default() };
    redactor.event(&mut event).expect("the event has no ids");
    let clean = event.binary_content["data"].clone();
    assert_eq!(redactor.event(&mut event).map(|again| again.secrets), Ok(0));
    assert!(redactor.is_redacted_field("data", &clean, input));
    assert!(str::from_utf8(input).is_err() || str::from_utf8(&clean).is_ok());
    if serde_json::from_slice(input).is_ok_and(|json: Value| json.is_object() || json.is_array()) {
        assert!(serde_json::from_slice::<Value>(&clean).is_ok(), "{}", clean.escape_ascii());
    }
}

/// Besides, no text can hide a key on the next line, or a password in the next member.
pub fn built_in(input: &[u8]) {
    let redactor = Redactor::default();
    check(&redactor, input);
    if let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains("0123456789abcdefghij")) {
        for given in
            [format!("{text}\n{KEY}"), format!(r#"[{}, {{"password": "x0123456789abcdefghij"}}]"#, Value::from(text))]
        {
            let clean = redactor.text(&given);
            assert!(!clean.contains("0123456789abcdefghij"), "{clean}");
        }
    }
}

pub fn custom_seeds() -> Vec<Vec<u8>> {
    let texts =
        seeds::literals("lib/redact/tests/redact/custom.rs").into_iter().map(|text| text.replace(['«', '»'], ""));
    let rules = ["customer.ssn\nacme_[0-9]+", "*.pin\nid=(?<secret>[a-z]+)", "pin\n[0-9]{3}.?"];
    texts.zip(rules.iter().cycle()).map(|(text, rules)| format!("{rules}\n{text}").into()).collect()
}

/// The input is a key path, a pattern and a text, with a line break between them.
pub fn custom(input: &[u8]) {
    let [key, pattern, text] = input.splitn(3, |byte| *byte == b'\n').collect::<Vec<_>>()[..] else { return };
    let keys = str::from_utf8(key).ok().and_then(|key| key.parse().ok());
    let patterns = str::from_utf8(pattern).ok().filter(|it| it.len() <= PATTERN_BYTES).and_then(|it| it.parse().ok());
    check(&Redactor::new(Vec::from_iter(keys), Vec::from_iter(patterns)), text);
}
