//! Reading an OTLP export request from protobuf or JSON, within limits.

use std::sync::LazyLock;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use prost_reflect::{DescriptorPool, MessageDescriptor};

use crate::{
    ExportTraceServiceRequest,
    census::Census,
    error::{BadRequest, malformed},
    mend::mend,
    transcode,
};

/// Each event keeps a copy of its span's resource and scope, so a request can be many times its own size once stored.
const MAX_COPIED_BYTES: usize = 256 << 20;

static REQUEST: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(opentelemetry_proto::DESCRIPTORS).expect("the crate's own descriptors");
    pool.get_message_by_name("opentelemetry.proto.collector.trace.v1.ExportTraceServiceRequest")
        .expect("they hold the request")
});

static LOGS: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let name = "opentelemetry.proto.collector.logs.v1.ExportLogsServiceRequest";
    REQUEST.parent_pool().get_message_by_name(name).expect("they hold the request")
});

/// What a request holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Spans.
    Traces,
    /// Log records.
    Logs,
}

/// How a request is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Binary protobuf.
    Protobuf,
    /// OTLP's JSON.
    Json,
}

/// Reads a request in protobuf exactly as it is, or not at all. [`read_export`](crate::read_export) mends bad values.
pub fn from_protobuf(bytes: &[u8]) -> Result<ExportTraceServiceRequest, BadRequest> {
    exact(bytes, &REQUEST).and_then(within_limit)
}

/// Reads a request in JSON, in any spelling that protobuf's JSON mapping allows or that OTLP once had. A bad value is
/// mended, and [`events`](crate::events) warns of that.
pub fn from_json(json: &[u8]) -> Result<ExportTraceServiceRequest, BadRequest> {
    traces(Encoding::Json, json)
}

pub(crate) fn traces(encoding: Encoding, bytes: &[u8]) -> Result<ExportTraceServiceRequest, BadRequest> {
    mended(encoding, bytes, &REQUEST).and_then(within_limit)
}

pub(crate) fn logs(encoding: Encoding, bytes: &[u8]) -> Result<ExportLogsServiceRequest, BadRequest> {
    let request: ExportLogsServiceRequest = mended(encoding, bytes, &LOGS).map_err(|why| match why {
        BadRequest::Malformed(why) => BadRequest::MalformedLogs(why),
        other => other,
    })?;
    let mut copied = 0;
    for resource in &request.resource_logs {
        let shared = size(&resource.resource, &resource.schema_url);
        for scope in &resource.scope_logs {
            copied += (shared + size(&scope.scope, &scope.schema_url)) * scope.log_records.len().max(1);
        }
    }
    check_copied(copied).map(|()| request)
}

fn exact<M: Message + Default>(bytes: &[u8], request: &MessageDescriptor) -> Result<M, BadRequest> {
    Census::default().count_encoded(bytes, request, 0)?;
    M::decode(bytes).map_err(malformed)
}

/// A request that is written anew is counted on the way.
fn mended<M: Message + Default>(
    encoding: Encoding,
    bytes: &[u8],
    request: &MessageDescriptor,
) -> Result<M, BadRequest> {
    let written = match encoding {
        Encoding::Json => transcode::to_protobuf(bytes, request)?,
        Encoding::Protobuf => match exact(bytes, request) {
            Err(BadRequest::Malformed(_)) => mend(bytes, request)?,
            read => return read,
        },
    };
    M::decode(&written[..]).map_err(malformed)
}

fn within_limit(request: ExportTraceServiceRequest) -> Result<ExportTraceServiceRequest, BadRequest> {
    let mut copied = 0;
    for resource in &request.resource_spans {
        let shared = size(&resource.resource, &resource.schema_url);
        for scope in &resource.scope_spans {
            copied += (shared + size(&scope.scope, &scope.schema_url)) * scope.spans.len().max(1);
        }
    }
    check_copied(copied).map(|()| request)
}

fn size(shared: &Option<impl Message>, schema_url: &str) -> usize {
    shared.as_ref().map_or(0, Message::encoded_len) + schema_url.len()
}

pub(crate) fn check_copied(bytes: usize) -> Result<(), BadRequest> {
    let what = "bytes for a copy of its resource and scope with every span or log record";
    if bytes > MAX_COPIED_BYTES { Err(BadRequest::TooLarge(MAX_COPIED_BYTES, what)) } else { Ok(()) }
}
