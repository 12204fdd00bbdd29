//! Removing credentials from events, with no I/O, no clock and no threads.
//!
//! A text's way reads in order. `triggers` looks for the few words without which no rule applies, and most texts end there.
//! `view` undoes escapes and notes how strings nest, so that no rule needs to parse or recurse. `named`, `commands`, `formats`,
//! `urls`, `pem` and `custom` find secrets in that view, and `text` puts a [marker] in the place of each.
//! All other bytes stay as they were.
//!
//! ```
//! let redactor = counterfoil_redact::Redactor::default();
//! let clean = redactor.text(r#"{"user": "ann", "password": "hunter2"}"#);
//! assert_eq!(clean, r#"{"user": "ann", "password": "[redacted:password]"}"#);
//! ```

mod alike;
mod code;
mod commands;
mod custom;
mod event;
mod formats;
pub mod marker;
mod named;
mod otlp;
mod pairs;
mod pem;
mod record;
mod scan;
mod text;
mod triggers;
mod unquoted;
mod urls;
mod values;
mod view;
mod vocabulary;
mod xml;

pub use alike::{is_redacted_record, is_same_record};
pub use custom::{BadRule, KeyPath, Pattern};
pub use event::{Removed, SecretId};
pub use values::may_be_number;

/// The rules by which secrets are removed. The default has the built-in ones.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    is_off: bool,
    /// Whether the texts are names, in which a colon with no space parts a namespace and assigns nothing.
    reads_names: bool,
    keys: Vec<KeyPath>,
    patterns: Vec<Pattern>,
}

impl Redactor {
    /// The built-in rules, with an operator's own.
    pub fn new(keys: Vec<KeyPath>, patterns: Vec<Pattern>) -> Self {
        Self { keys, patterns, ..Self::default() }
    }

    /// One that removes nothing. It still [recognises](Self::is_same_field) what another has redacted.
    pub fn off() -> Self {
        Self { is_off: true, ..Self::default() }
    }

    /// Whether any rule might apply to `bytes`, be they text or protobuf.
    fn may_apply(&self, bytes: &[u8]) -> bool {
        !self.keys.is_empty() || !self.patterns.is_empty() || triggers::is_suspect(bytes)
    }
}
