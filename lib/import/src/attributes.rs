//! Looking up a span's or a resource's attributes.

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};

/// An attribute that is missing, empty or of another type reads as nothing.
#[derive(Clone, Copy)]
pub(crate) struct Attributes<'a>(pub &'a [KeyValue]);

impl<'a> Attributes<'a> {
    fn value(self, key: &str) -> Option<&'a Value> {
        self.0.iter().find(|attribute| attribute.key == key)?.value.as_ref()?.value.as_ref()
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        match self.value(key)? {
            Value::StringValue(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// Text, or nothing as the empty string.
    pub fn string(self, key: &str) -> String {
        self.text(key).unwrap_or_default().to_owned()
    }

    /// Text or a whole number, as text.
    pub fn identifier(self, key: &str) -> Option<String> {
        match self.value(key)? {
            Value::IntValue(number) => Some(number.to_string()),
            _ => self.text(key).map(str::to_owned),
        }
    }

    pub fn count(self, key: &str) -> Option<u64> {
        self.identifier(key)?.parse().ok()
    }
}
