//! What one span says, whichever convention it follows. A convention gives a first reading, and frameworks correct it.

use counterfoil_proto::event::{Decision, Graph, Outcome};
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};
use serde_json::{Map, Value};

use crate::{attributes::Attributes, frameworks, genai, openinference};

/// Stands in where a span says that it is an agent's or a tool's, and not whose.
pub(crate) const UNNAMED: &str = "(unnamed)";

pub(crate) struct Source<'a> {
    pub span: &'a Span,
    pub attributes: Attributes<'a>,
    /// The name of the instrumentation.
    pub scope: &'a str,
    /// The attribute `metadata`, into which some frameworks put a JSON object.
    pub metadata: Map<String, Value>,
}

/// Each with its name.
pub(crate) enum Role {
    Agent(String),
    /// Code that runs agents, or a span that may or may not be an agent's.
    Workflow(String),
    Tool(String),
    /// Other work, by its operation.
    Step(String),
}

pub(crate) struct Reading {
    pub role: Role,
    /// The agent that acted, if the span names it.
    pub agent: String,
    pub version: String,
    pub model: String,
    pub call_id: String,
    pub outcome: Outcome,
    pub decision: Decision,
    /// In and out.
    pub tokens: (u64, u64),
    pub arguments: Option<String>,
    pub result: Option<String>,
    pub error: Option<String>,
    /// The agents that control passes to. There are none if the span does not give them.
    pub handoff: Option<Vec<String>>,
    pub is_mcp: bool,
    pub graph: Option<Graph>,
}

impl<'a> Source<'a> {
    pub fn new(span: &'a Span, scope: &'a str) -> Self {
        let attributes = Attributes(&span.attributes);
        let metadata = attributes.text("metadata").and_then(|json| serde_json::from_str(json).ok());
        Self { span, attributes, scope, metadata: metadata.unwrap_or_default() }
    }

    /// The attributes of each of the span's events with this name.
    pub fn events(&self, name: &'a str) -> impl Iterator<Item = Attributes<'a>> + use<'a> {
        self.span.events.iter().filter(move |event| event.name == name).map(|event| Attributes(&event.attributes))
    }

    pub fn read(&self) -> Reading {
        let status = self.span.status.as_ref().filter(|status| status.code() == StatusCode::Error);
        let has_failed = status.is_some() || self.attributes.text("error.type").is_some();
        let thrown = || self.events("exception").find_map(|event| event.text("exception.message"));
        let message = status.map(|status| status.message.as_str()).filter(|message| !message.is_empty());
        let (agent, version, model, call_id, decision, tokens, arguments, result, handoff, graph) = Default::default();
        let mut reading = Reading {
            role: Role::Step(String::new()),
            is_mcp: self.attributes.text("mcp.method.name").is_some(),
            outcome: if has_failed { Outcome::Failed } else { Outcome::Ok },
            error: message.or_else(thrown).filter(|_| has_failed).map(str::to_owned),
            agent,
            version,
            model,
            call_id,
            decision,
            tokens,
            arguments,
            result,
            handoff,
            graph,
        };
        genai::read(self, &mut reading);
        openinference::read(self, &mut reading);
        frameworks::correct(self, &mut reading);
        for content in [&mut reading.arguments, &mut reading.result] {
            content.take_if(|text| matches!(text.as_str(), "__REDACTED__" | "[REDACTED]"));
        }
        if let (Role::Tool(tool), None) = (&reading.role, &reading.handoff) {
            // By common custom. It counts only if an agent of that name runs next.
            let customs = ["transfer_to_", "transfer_back_to_", "handoff_to_"];
            let to = customs.iter().find_map(|prefix| tool.strip_prefix(prefix)).filter(|to| !to.is_empty());
            reading.handoff = to.map(|to| vec![to.into()]);
        }
        reading
    }
}

impl Reading {
    pub fn tool(&self) -> Option<&str> {
        if let Role::Tool(tool) = &self.role { Some(tool) } else { None }
    }

    /// The call did not run, and waits for a person.
    pub fn hold(&mut self) {
        (self.decision, self.outcome) = (Decision::Held, Outcome::Unspecified);
    }

    /// The call passes control to the agent in this argument, or to the next if that is not recorded.
    pub fn hand_off_by(&mut self, argument: &str) {
        let arguments: Option<Value> = self.arguments.as_ref().and_then(|json| serde_json::from_str(json).ok());
        self.handoff = Some(arguments.iter().filter_map(|all| Some(all[argument].as_str()?.into())).collect());
    }
}
