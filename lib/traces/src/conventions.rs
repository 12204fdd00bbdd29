//! Reading one span: each convention gives a first reading, and frameworks correct it.

use counterfoil_proto::event::{Gap, Outcome};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;

use crate::{
    frameworks, genai, openinference,
    reading::{Reading, Role, Source},
    unread,
};

impl Source<'_> {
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
            tool_use: None,
            gap: Gap::Unspecified,
            possible_tool: String::new(),
        };
        genai::read(self, &mut reading);
        openinference::read(self, &mut reading);
        if reading.is_unclaimed() {
            genai::read_without_operation(self, &mut reading);
        }
        frameworks::correct(self, &mut reading);
        if reading.tool().is_some() {
            genai::note_failure(self, &mut reading);
            if reading.agent.is_empty() {
                reading.agent = self.attributes.text("agent.name").unwrap_or_default().into();
            }
        } else if let Some(unread) = unread::suspect(self, &reading) {
            reading.role = Role::Unread(unread);
        }
        if self.has_lost_tokens(&reading) {
            reading.gap = Gap::Tokens;
        }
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

    /// An SDK drops a span's attributes past a limit, which the messages of a long conversation reach. The attribute that
    /// makes the span a model call may be among those.
    fn has_lost_tokens(&self, reading: &Reading) -> bool {
        let is_model_call = || match &reading.role {
            Role::Step(operation) if operation.is_empty() => {
                let prefixes = ["llm.", "gen_ai.prompt.", "gen_ai.completion."];
                self.attributes.0.iter().any(|it| prefixes.iter().any(|prefix| it.key.starts_with(prefix)))
            }
            Role::Step(operation) => matches!(operation.as_str(), "chat" | "generate_content" | "text_completion"),
            _ => false,
        };
        let lacks_count = reading.tokens.0 == 0 || reading.tokens.1 == 0;
        self.span.dropped_attributes_count > 0 && lacks_count && reading.outcome == Outcome::Ok && is_model_call()
    }
}
