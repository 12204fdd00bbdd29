//! What one span says, whichever convention it follows.

use counterfoil_proto::event::{Decision, Gap, Graph, Likeness, Outcome, ToolUse, Unread};
use opentelemetry_proto::tonic::trace::v1::Span;

use crate::{attributes::Attributes, shallow};

pub(crate) struct Source<'a> {
    pub span: &'a Span,
    pub attributes: Attributes<'a>,
    /// The name of the instrumentation.
    pub scope: &'a str,
    /// The attribute `metadata`, into which some frameworks put a JSON object.
    pub metadata: &'a str,
}

/// Each with its name.
pub(crate) enum Role {
    Agent(String),
    /// Code that runs agents, or a span that may or may not be an agent's.
    Workflow(String),
    Tool(String),
    /// Other work, by its operation. With none, no dialect has claimed the span.
    Step(String),
    /// It may be an agent's or a tool's, and does not say so in a way that is known.
    Unread(Unread),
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
    pub tool_use: Option<ToolUse>,
    pub gap: Gap,
    /// The tool of which a step may be a call.
    pub possible_tool: String,
}

impl<'a> Source<'a> {
    pub fn new(span: &'a Span, scope: &'a str) -> Self {
        let attributes = Attributes(&span.attributes);
        Self { span, attributes, scope, metadata: attributes.text("metadata").unwrap_or("{}") }
    }

    /// The attributes of each of the span's events with this name.
    pub fn events(&self, name: &'a str) -> impl Iterator<Item = Attributes<'a>> + use<'a> {
        self.span.events.iter().filter(move |event| event.name == name).map(|event| Attributes(&event.attributes))
    }
}

/// All the input tokens of a model call. The conventions count the `cached` ones in `input`, and some providers do not.
pub(crate) fn with_cached(input: u64, cached: u64, output: u64, total: u64) -> u64 {
    let sum = input.saturating_add(cached);
    if input < cached || sum.checked_add(output) == Some(total) { sum } else { input }
}

/// The arguments of a decorated Python function, which come as `{"args": [...], "kwargs": {...}}`. Those with a name go
/// to the top, where bounds look for them, and any others stay in `args`. Text of another shape is left as it is.
pub(crate) fn by_keyword(json: String) -> String {
    let lifted = || {
        let mut is_wrapper = true;
        let parts = shallow::members(&json, |key| {
            is_wrapper &= key == "args" || key == "kwargs";
            is_wrapper
        });
        let parts = parts.filter(|_| is_wrapper)?;
        let keywords = parts.get("kwargs")?.get();
        let clash = shallow::members(keywords, |key| key == "args")?;
        let Some(others) = parts.get("args").map(|list| list.get()).filter(|list| *list != "[]") else {
            return Some(keywords.to_owned());
        };
        let rest = keywords.strip_prefix('{').filter(|rest| clash.is_empty() && rest.trim() != "}")?;
        Some(format!("{{\"args\": {others}, {rest}"))
    };
    lifted().unwrap_or(json)
}

/// The tool in the name of a span that is known to be a call's, and has no attribute for it.
pub(crate) fn undecorated(name: &str) -> &str {
    let prefixes = ["execute_tool ", "tools/call ", "tool_call ", "Tool: ", "tool: ", "Tool ", "tool ", "tool:"];
    let tool = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).or_else(|| name.strip_suffix(".tool"));
    tool.filter(|tool| !tool.is_empty()).unwrap_or(name)
}

impl Role {
    /// A span that its dialect is known to leave unclear, as the attribute `sign` shows.
    pub fn unclear(likeness: Likeness, sign: &str) -> Self {
        Self::Unread(Unread::of(likeness, sign))
    }
}

impl Reading {
    /// Whether no dialect has said what the span is.
    pub fn is_unclaimed(&self) -> bool {
        matches!(&self.role, Role::Step(operation) if operation.is_empty())
    }

    pub fn tool(&self) -> Option<&str> {
        if let Role::Tool(tool) = &self.role { Some(tool) } else { None }
    }

    /// The call did not run, and waits for a person.
    pub fn hold(&mut self) {
        (self.decision, self.outcome) = (Decision::Held, Outcome::Unspecified);
    }

    /// The call was refused, and did not run.
    pub fn deny(&mut self) {
        (self.decision, self.outcome) = (Decision::Denied, Outcome::Unspecified);
    }

    /// The call passes control to the agent in this argument, or to the next if that is not recorded.
    pub fn hand_off_by(&mut self, argument: &str) {
        self.handoff = Some(self.arguments.iter().filter_map(|json| shallow::text(json, argument)).collect());
    }
}
