//! What the signer of a card may have signed. Servers and SDKs differ over which empty fields belong to it.

use anyhow::Result;
use serde_json::{Value, json};

/// What servers add at the top for clients of version 0.3, after signing. The proxy neither reads nor serves it.
const EARLIER_FIELDS: [&str; 6] = [
    "url",
    "preferredTransport",
    "protocolVersion",
    "additionalInterfaces",
    "supportsAuthenticatedExtendedCard",
    "security",
];

/// The card in RFC 8785's form: as served; as section 8.4.1 of the specification has it, without and with the required fields
/// that the server left out; and with nothing empty, as the reference SDK signs it.
pub fn payloads(card: &Value) -> Result<Vec<Vec<u8>>> {
    let (mut specified, mut bare) = (current(card), current(card));
    drop_defaults("", &mut specified);
    prune(&mut bare);
    let forms = [without(card, &["signatures"]), with_required(specified.clone()), specified, bare];
    let mut payloads = forms.iter().map(serde_json_canonicalizer::to_vec).collect::<Result<Vec<_>, _>>()?;
    payloads.dedup();
    Ok(payloads)
}

/// Drops the empty fields that are neither required nor marked `optional` in `value`, which lies in the field `parent`.
fn drop_defaults(parent: &str, value: &mut Value) {
    let is_plain = |name: &str| match name {
        "description" => !matches!(parent, "" | "skills"),
        "authorizationUrl" | "tokenUrl" | "scopes" => matches!(parent, "implicit" | "password"),
        "securitySchemes"
        | "securityRequirements"
        | "schemes"
        | "list"
        | "tenant"
        | "extensions"
        | "uri"
        | "required" => true,
        "bearerFormat" | "oauth2MetadataUrl" | "refreshUrl" | "pkceRequired" => true,
        "examples" | "inputModes" | "outputModes" => true,
        _ => false,
    };
    let is_default = |value: &Value| [json!(""), json!(false), json!([]), json!({})].contains(value);
    match value {
        // The keys of these two are the agent's own.
        _ if matches!(parent, "params" | "scopes") => (),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_defaults(parent, item)),
        Value::Object(fields) => fields.retain(|name, field| {
            drop_defaults(name, field);
            !(field.is_null() || is_plain(name) && is_default(field))
        }),
        _ => (),
    }
}

fn with_required(mut card: Value) -> Value {
    let fill = |object: &mut Value, defaults: Value| {
        if let (Value::Object(object), Value::Object(defaults)) = (object, defaults) {
            defaults.into_iter().for_each(|(name, default)| _ = object.entry(name).or_insert(default));
        }
    };
    let required = json!({
        "description": "", "version": "", "capabilities": {}, "defaultInputModes": [], "defaultOutputModes": [], "skills": [],
    });
    fill(&mut card, required);
    for skill in card.get_mut("skills").and_then(Value::as_array_mut).into_iter().flatten() {
        fill(skill, json!({"id": "", "name": "", "description": "", "tags": []}));
    }
    card
}

pub fn without(card: &Value, fields: &[&str]) -> Value {
    let mut card = card.clone();
    card.as_object_mut().into_iter().for_each(|card| card.retain(|name, _| !fields.contains(&name.as_str())));
    card
}

/// The card with no signatures, and with nothing for clients of version 0.3.
pub fn current(card: &Value) -> Value {
    let mut card = without(&without(card, &["signatures"]), &EARLIER_FIELDS);
    for skill in card.get_mut("skills").and_then(Value::as_array_mut).into_iter().flatten() {
        *skill = without(skill, &["security"]);
    }
    for extension in card.pointer_mut("/capabilities/extensions").and_then(Value::as_array_mut).into_iter().flatten() {
        if extension["required"] == false {
            *extension = without(extension, &["required"]);
        }
    }
    let schemes = card.get_mut("securitySchemes").and_then(Value::as_object_mut).into_iter().flatten();
    for scheme in schemes.filter_map(|(_, scheme)| scheme.as_object_mut()) {
        // A scheme now has one field, named for its kind.
        if scheme.keys().any(|name| name.ends_with("SecurityScheme")) {
            scheme.retain(|name, _| name.ends_with("SecurityScheme"));
        }
    }
    card
}

/// Drops what is empty inside `value`, and returns whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        other => !other.is_null() && other != "",
    }
}
