//! One log record, and what it says.

use counterfoil_proto::event::{Likeness, Outcome, Unread};
use opentelemetry_proto::tonic::{common::v1::any_value::Value, logs::v1::LogRecord, trace::v1::Span};

use crate::{
    attributes::Attributes,
    ids::in_hex,
    reading::{Reading, Role, Source},
};
use counterfoil_infer::UNNAMED;

const CONVERSATION: [&str; 3] = ["gen_ai.conversation.id", "session.id", "conversation.id"];

pub(super) struct Record<'a> {
    pub log: &'a LogRecord,
    /// The name of its event. Empty for most records of an application.
    pub name: &'a str,
    pub attributes: Attributes<'a>,
    /// The members of its body, if that is a map.
    pub body: Attributes<'a>,
    /// The name of the logger.
    pub scope: &'a str,
    pub resource: Attributes<'a>,
}

/// Where a record lies in its goal. A subagent is known by the id that its coding agent gave it.
pub(super) enum Place {
    /// Under its span if that arrives, and else at the top.
    Top,
    /// Under its span, since only that tells whose work it is.
    UnderSpan,
    /// In the branch of this subagent, wherever its span lies.
    In(String),
    /// Under its span if that arrives, and else in the branch of this subagent.
    InOrUnderSpan(String),
    /// It is the start of this subagent's run.
    Starts(String),
    /// It is the whole of this subagent's run.
    Run(String),
    /// In the branch that its agent was last given.
    ByAgent,
}

pub(super) struct Report {
    pub reading: Reading,
    pub place: Place,
    /// The coding agent whose conversation is the goal, whatever trace the record is in.
    pub holder: Option<&'static str>,
    /// What sort of report it is, where one piece of work has several.
    pub reporter: &'static str,
    /// If it is unread, what to tell whoever sent it.
    pub unread: Option<String>,
}

impl<'a> Record<'a> {
    pub fn new(log: &'a LogRecord, scope: &'a str, resource: Attributes<'a>) -> Self {
        let attributes = Attributes(&log.attributes);
        // Rust's `tracing` puts a file and a line into the field.
        let name = attributes.text("event.name").unwrap_or(&log.event_name);
        let (body, line) = match log.body.as_ref().and_then(|body| body.value.as_ref()) {
            Some(Value::KvlistValue(map)) => (Attributes(&map.values), ""),
            Some(Value::StringValue(line)) => (Attributes::default(), line.as_str()),
            _ => (Attributes::default(), ""),
        };
        // Claude Code's name is whole only in the body.
        let name = if line.strip_prefix("claude_code.") == Some(name) { line } else { name };
        Self { log, name, attributes, body, scope, resource }
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.attributes.text(key)
    }

    pub fn trace(&self) -> Option<String> {
        in_hex("trace_id", &self.log.trace_id, 16).ok()
    }

    /// The id that its span has as an event.
    pub fn span(&self) -> Option<String> {
        Some(format!("{}-{}", self.trace()?, in_hex("span_id", &self.log.span_id, 8).ok()?))
    }

    pub fn conversation(&self) -> Option<&'a str> {
        // Claude Code may be told to leave its session out, and still names each prompt.
        self.attributes.first(&CONVERSATION).or_else(|| self.resource.first(&CONVERSATION)).or(self.text("prompt.id"))
    }

    /// When its work began and ended, in nanoseconds. A record is written at the end.
    pub fn times(&self) -> Option<(u64, u64)> {
        let stated = || self.text("event.timestamp")?.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok();
        let given = |time: u64| Some(time).filter(|time| *time > 0);
        let end = given(self.log.time_unix_nano).or(given(self.log.observed_time_unix_nano)).or_else(stated)?;
        let millis = self.attributes.content("duration_ms").and_then(|text| text.parse::<f64>().ok());
        Some((end.checked_sub((millis.unwrap_or(0.0) * 1e6) as u64).unwrap_or(end), end))
    }

    /// A call of the tool that `key` names, which ended as the attribute `success` says.
    pub fn call(&self, key: &str) -> Report {
        let mut report = Report::new(Role::Tool(self.text(key).unwrap_or(UNNAMED).into()));
        report.reading.call_id = self.attributes.first(&["tool_use_id", "call_id"]).unwrap_or_default().into();
        report.reading.outcome = match self.attributes.content("success").as_deref() {
            Some("true") => Outcome::Ok,
            Some("false") => Outcome::Failed,
            _ => Outcome::Unspecified,
        };
        report.reading.error = self.error();
        report
    }

    /// A call of a model, with its tokens in and out.
    pub fn model_call(&self, tokens: (u64, u64)) -> Report {
        let mut report = Report::step("chat");
        (report.reading.model, report.reading.tokens) = (self.text("model").unwrap_or_default().into(), tokens);
        report
    }

    pub fn failed_model_call(&self) -> Report {
        let mut report = self.model_call((0, 0));
        (report.reading.outcome, report.reading.error) = (Outcome::Failed, self.error());
        report
    }

    fn error(&self) -> Option<String> {
        self.attributes.first(&["error", "error.message"]).map(Into::into)
    }
}

impl Report {
    pub fn new(role: Role) -> Self {
        let reading = Reading { role, ..Source::new(&Span::default(), "").read() };
        Self { reading, place: Place::Top, holder: None, reporter: "log", unread: None }
    }

    pub fn step(operation: &str) -> Self {
        Self::new(Role::Step(operation.into()))
    }

    /// `sign` is the attribute that gives it away, and `why` says what is missing.
    pub fn unread(likeness: Likeness, sign: &str, why: &str) -> Self {
        let unread = Unread::of(likeness, sign);
        Self { unread: Some(format!("a log record is unread: {why}")), ..Self::new(Role::Unread(unread)) }
    }

    /// It is the work of the coding agent itself, unless its place says otherwise.
    pub fn by(mut self, agent: &'static str) -> Self {
        if matches!(self.place, Place::Top) {
            self.reading.agent = agent.into();
        }
        Self { holder: Some(agent), ..self }
    }
}
