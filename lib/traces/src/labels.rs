//! The `counterfoil.*` attributes, by which users say what no convention has a place for.

use std::collections::HashMap;

use counterfoil_proto::event::{Effect, Money, Opened, Scope};
use counterfoil_record::limits::RECORD_BYTES;
use serde_json::Value;

use crate::{
    attributes::{Attributes, to_json},
    reading::Source,
    scopes,
    shallow::members,
};

const PREFIX: &str = "counterfoil.";
const KNOWN: [&str; 11] =
    ["goal", "subject", "person", "owner", "stoppers", "case", "scope", "workload", "cost", "effect", "reversal_tool"];

/// By name, without the prefix.
#[derive(Default)]
pub(crate) struct Labels(HashMap<String, Value>);

/// Takes the first thing that is wrong with a span's labels. The span is recorded all the same.
pub(crate) type Warning<'a> = &'a mut Option<String>;

impl Labels {
    fn of<'a>(all: impl Iterator<Item = (&'a String, Value)>) -> Self {
        let said = all.filter(|(_, value)| !value.is_null() && value != "");
        Self(said.map(|(key, value)| (key[PREFIX.len()..].to_owned(), value)).collect())
    }

    fn among(attributes: Attributes<'_>) -> impl Iterator<Item = (&String, Value)> {
        let ours = attributes.0.iter().filter(|attribute| attribute.key.starts_with(PREFIX));
        ours.map(|attribute| (&attribute.key, to_json(attribute.value.as_ref())))
    }

    pub fn of_resource(attributes: Attributes<'_>) -> Self {
        Self::of(Self::among(attributes))
    }

    /// Some frameworks let users reach only a span's `metadata`.
    pub fn of_span(source: &Source<'_>, warning: Warning<'_>) -> Self {
        let mut inside = members(source.metadata, |key| key.starts_with(PREFIX)).unwrap_or_default();
        if inside.iter().map(|(key, json)| key.len() + json.get().len()).sum::<usize>() > RECORD_BYTES {
            warning.get_or_insert(format!(
                "{PREFIX}* in metadata is left out: it is past the limit of {RECORD_BYTES} bytes"
            ));
            inside.clear();
        }
        let inside = inside.iter().map(|(key, json)| (key, serde_json::from_str(json.get()).unwrap_or_default()));
        Self::of(inside.chain(Self::among(source.attributes)))
    }

    pub fn check_names(&self, warning: Warning<'_>) {
        let is_known = |name: &str| KNOWN.contains(&name) || name.starts_with("scope.") || name == "branch";
        if let Some(name) = self.0.keys().filter(|name| !is_known(name)).min() {
            warning.get_or_insert(format!("{PREFIX}{name:.64} is not known; there are {}", KNOWN.join(", ")));
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// A list, or text with commas.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        // Each item takes several bytes of the record, so an event with this many is refused whatever follows.
        let kept = |items: &mut dyn Iterator<Item = String>| {
            items.filter(|item| !item.is_empty()).take(RECORD_BYTES).collect()
        };
        Some(match self.0.get(name)? {
            Value::Array(items) => {
                kept(&mut items.iter().map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into)))
            }
            _ => kept(&mut self.text(name)?.split(',').map(|item| item.trim().to_owned())),
        })
    }

    fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>, warning: Warning<'_>) -> Option<T> {
        let warn = |why: String| _ = warning.get_or_insert(format!("{PREFIX}{name:.64} is left out: {why:.500}"));
        parse(&self.text(name)?).map_err(warn).ok()
    }

    pub fn goal(&self, warning: Warning<'_>) -> Option<String> {
        let parse =
            |id: &str| counterfoil_record::validate_id(id).map(|()| id.into()).map_err(|refusal| refusal.message);
        self.parsed("goal", parse, warning)
    }

    pub fn scope(&self, warning: Warning<'_>) -> Option<Scope> {
        self.parsed("scope", scopes::from_json, warning)
    }

    pub fn scope_of(&self, agent: &str, warning: Warning<'_>) -> Option<Scope> {
        self.parsed(&format!("scope.{agent}"), scopes::from_json, warning)
    }

    /// The agent at the top of a conversation has no span to carry its scope, so that becomes the goal's.
    pub fn bind_holder(&self, agent: &str, opening: &mut Option<Opened>, warning: Warning<'_>) {
        let Some(scope) = self.scope_of(agent, warning) else { return };
        if *opening.get_or_insert_default().scope.get_or_insert_with(|| scope.clone()) != scope {
            warning.get_or_insert(format!(
                "{PREFIX}scope.{agent} is left out: this agent holds the whole goal, whose scope is {PREFIX}scope"
            ));
        }
    }

    pub fn cost(&self, warning: Warning<'_>) -> Option<Money> {
        let parse = |text: &str| {
            let money = text.parse()?;
            counterfoil_record::validate_money(&money).map(|()| money).map_err(|refusal| refusal.message)
        };
        self.parsed("cost", parse, warning)
    }

    pub fn effect(&self, warning: Warning<'_>) -> Effect {
        let parse = |text: &str| match text {
            "reads" => Ok(Effect::Reads),
            "changes" => Ok(Effect::Changes),
            _ => Err("write reads or changes".to_owned()),
        };
        self.parsed("effect", parse, warning).unwrap_or_default()
    }

    /// What these labels, or else those of `resource`, say of the whole goal.
    pub fn opening(&self, resource: &Self, warning: Warning<'_>) -> Option<Opened> {
        let text = |name| self.text(name).or_else(|| resource.text(name)).unwrap_or_default();
        let opened = Opened {
            person: text("person"),
            owner: text("owner"),
            stoppers: self.list("stoppers").or_else(|| resource.list("stoppers")).unwrap_or_default(),
            case_id: text("case"),
            scope: resource.scope(warning),
            ..Opened::default()
        };
        Some(opened).filter(|opened| *opened != Opened::default())
    }
}
