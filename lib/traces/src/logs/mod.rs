//! Log records that are about agents. Each becomes a span, so that it is labelled, kept and erased as a span is.

mod claude_code;
mod codex;
mod copilot;
mod gemini_cli;
mod genai;
mod identity;
mod original;
mod qwen_code;
mod record;
mod unknown;

use std::collections::HashMap;

use counterfoil_proto::{
    event::{State, event::Kind},
    ledger::Refusal,
};
use counterfoil_record::malformed;
pub use identity::next_log_id;
use opentelemetry_proto::tonic::{
    collector::logs::v1::ExportLogsServiceRequest,
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
    trace::v1::{ResourceSpans, ScopeSpans},
};
use record::{Place, Record, Report};

use crate::{
    Imported, Item,
    ids::Ids,
    labels::Labels,
    otlp::{assemble, attributes},
    reading::{Role, Source},
};

/// One item for each log record of `request`, in order. Each is made when it is asked for.
pub(crate) fn events(request: ExportLogsServiceRequest) -> impl Iterator<Item = Item> + Send {
    // The first record of each resource and of each scope brings that along.
    let records = request.resource_logs.into_iter().flat_map(|ResourceLogs { resource, scope_logs, schema_url }| {
        let mut resource = Some(ResourceSpans { resource, scope_spans: Vec::new(), schema_url });
        let records = scope_logs.into_iter().flat_map(|ScopeLogs { scope, log_records, schema_url }| {
            let mut scope = Some(ScopeSpans { scope, spans: Vec::new(), schema_url });
            log_records.into_iter().map(move |log| (scope.take(), log))
        });
        records.map(move |(scope, log)| (resource.take(), scope, log))
    });
    let mut reader = Reader::default();
    records.map(move |(resource, scope, log)| {
        if let Some(resource) = resource {
            (reader.labels, reader.original) = (Labels::of_resource(attributes(&resource)), resource);
        }
        if let Some(scope) = scope {
            reader.original.scope_spans = vec![scope];
        }
        reader.item(log)
    })
}

#[derive(Default)]
struct Reader {
    /// The resource and the scope of the latest record.
    original: ResourceSpans,
    /// Those of that resource.
    labels: Labels,
    /// How many records have had each id.
    seen: HashMap<String, u32>,
}

fn read(record: &Record<'_>) -> Option<Report> {
    let (producer, name) = record.name.split_once('.').unwrap_or_default();
    let known = match producer {
        "claude_code" => claude_code::read(name, record),
        "codex" => codex::read(name, record),
        "copilot_chat" => copilot::read(name, record),
        "gemini_cli" => gemini_cli::read(name, record),
        "qwen-code" => qwen_code::read(name, record),
        "gen_ai" => genai::read(name, record),
        _ if record.scope == claude_code::SCOPE => claude_code::read(record.name, record),
        _ => return unknown::by_attributes(record).or_else(|| unknown::by_name(record)),
    };
    // Their other records name tools too, and are no calls.
    known.or_else(|| unknown::by_name(record))
}

impl Reader {
    fn item(&mut self, log: LogRecord) -> Item {
        let scope = self.original.scope_spans[0].scope.as_ref().map_or("", |scope| &scope.name);
        let record = Record::new(&log, scope, attributes(&self.original));
        let report = read(&record)?;
        let (ids, name, times) =
            (identity::ids(&record, &report, &mut self.seen), record.name.to_owned(), record.times());
        let Some(times) = times else {
            return Some(Err(malformed("time_unix_nano", "is required, or else observed_time_unix_nano")));
        };
        self.original.scope_spans[0].spans = vec![original::span(log, name, times)];
        Some(self.event(report, ids))
    }

    fn event(&self, report: Report, ids: Ids) -> Result<Imported, Refusal> {
        let Report { reading, place, reporter, unread, .. } = report;
        let (agent, is_unread) = (reading.agent.clone(), matches!(reading.role, Role::Unread(_)));
        let source = Source::new(&self.original.scope_spans[0].spans[0], reporter);
        let Imported { mut event, warning } = assemble(&self.original, &self.labels, &source, ids, reading);
        if event.goal.is_empty() {
            let message =
                "is required, or else gen_ai.conversation.id, session.id, conversation.id or counterfoil.goal";
            return Err(malformed("trace_id", message));
        }
        // A source reports the end of a call once, so a span and each sort of record are sources of their own.
        event.source = format!("{} ({reporter})", event.source).trim_start().to_owned();
        if matches!(place, Place::ByAgent) {
            event.agent = agent;
            event.traced.iter_mut().for_each(|traced| traced.by_agent = true);
            if let Some(Kind::Handover(handover)) = &mut event.kind {
                handover.state = State::Unspecified.into();
            }
        }
        Ok(Imported { event, warning: if is_unread { unread } else { warning } })
    }
}
