//! The public keys of producers and people, which an auditor has from their owners.

use std::{collections::HashMap, str::FromStr};

use counterfoil_tlog::{KeyKind, VerifierKey};

/// A producers file: one public key on each line, and after it the id of the person whose it is, if that is not its name.
#[derive(Clone, Debug)]
pub struct Producers {
    /// By the key's text, the person for whom it answers and stops.
    people: HashMap<String, String>,
}

impl Producers {
    /// The person for whom `key` answers and stops, if it is listed.
    pub(super) fn person(&self, key: &str) -> Option<&str> {
        self.people.get(key).map(String::as_str)
    }
}

/// The name in the text of a public `key`, which is the person for whom it signs unless a producers file says otherwise.
pub fn person_of(key: &str) -> &str {
    key.split_once('+').map_or(key, |(name, _)| name)
}

impl FromStr for Producers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut people = HashMap::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (key, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let key: VerifierKey = key.parse().map_err(|why| match key {
                "log" | "witness" | "quorum" => {
                    "it is a policy; give the keys that `counterfoil keygen` printed".into()
                }
                _ => format!("line {number}: {why}"),
            })?;
            if key.kind() != KeyKind::Log {
                return Err(format!(
                    "line {number}: that is a witness's key; give one that `counterfoil keygen` printed"
                ));
            }
            let person = Some(rest.trim()).filter(|id| !id.is_empty() && !id.starts_with('#')).unwrap_or(key.name());
            let person = person.split_once(" #").map_or(person, |(id, _)| id.trim_end());
            if people.insert(key.to_string(), person.to_owned()).is_some_and(|earlier| earlier != person) {
                return Err(format!("line {number}: the key {} is listed for two people", key.name()));
            }
        }
        if people.is_empty() {
            return Err("it lists no key; put each that `counterfoil keygen` printed on a line of its own".into());
        }
        Ok(Self { people })
    }
}
