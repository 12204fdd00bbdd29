//! Noticing that an incident's form has changed since it was loaded, in another tab or by someone else.
//!
//! A form carries a hash of each part as it was loaded. So each part can be told to be the sender's change, another's, or both.

use counterfoil_extract::form::{Sort, fields};

use super::{
    frame::Shown,
    incident_form::{Entered, label},
};

/// The fields that together say what to disclose.
const DISCLOSURE: [&str; 4] = ["disclose", "branches", "fields", "quotes"];
const BASE: &str = "base";

/// A part that has been saved anew since the form was loaded.
pub(super) struct Change {
    pub label: &'static str,
    /// What is saved there now, if the sender has changed it too and so still has their own in the form.
    pub saved: Option<String>,
}

/// Each part's label, and the names of its fields.
fn parts() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    let stated = fields().filter(|field| !["incident", "correction"].contains(&field.key));
    stated
        .map(|field| (label(field), std::slice::from_ref(&field.key)))
        .chain([("What the extract discloses", &DISCLOSURE[..])])
}

impl Entered {
    /// What `names` hold, without what a browser changes in sending it.
    fn part(&self, names: &[&str]) -> String {
        let value = |name: &&str| {
            let text = self.text(name);
            let mut lines = Vec::from_iter(text.trim().lines().map(str::trim_end));
            if *name == "branches" || fields().any(|field| field.key == *name && field.sort == Sort::Ids) {
                lines.retain(|line| !line.is_empty());
                lines.sort_unstable();
            }
            if lines.is_empty() && *name == "report_type" { "initial".into() } else { lines.join("\n") }
        };
        Vec::from_iter(names.iter().map(value)).join("\n").trim().to_owned()
    }

    fn hashes(&self) -> Vec<String> {
        parts().map(|(_, names)| Shown::key(&[&self.part(names)])).collect()
    }

    /// The same form, marked as starting from the one that is `saved`.
    pub fn based_on(mut self, saved: &Self) -> Self {
        self.0.retain(|(name, _)| name != BASE);
        self.0.push((BASE.into(), saved.hashes().join(" ")));
        self
    }

    /// Takes over what has been `saved` since this form was loaded, except where the sender has changed the same part, and says what that was.
    pub fn merge(&mut self, saved: &Self) -> Vec<Change> {
        let (base, own, mut changes) = (self.text(BASE), self.hashes(), Vec::new());
        let base = base.split(' ').chain(std::iter::repeat(""));
        for (((label, names), base), (own, theirs)) in parts().zip(base).zip(own.into_iter().zip(saved.hashes())) {
            if theirs == base || theirs == own {
                continue;
            }
            changes.push(Change { label, saved: (own != base).then(|| saved.part(names)) });
            if own == base {
                self.0.retain(|(name, _)| !names.contains(&name.as_str()));
                self.0.extend(saved.0.iter().filter(|(name, _)| names.contains(&name.as_str())).cloned());
            }
        }
        changes
    }
}
