//! The OpenAPI description of the routes under `/v1`, made from the table that routes them and from the .proto files.

mod schemas;

use axum::http::Method;
use counterfoil_proto::{OVERTAKEN, ledger::ledger_service_server::SERVICE_NAME};
use prost_reflect::MethodDescriptor;
use schemas::{Schemas, comment, link};
use serde_json::{Map, Value, json};

use super::failure::{JSON, PROTOBUF};

/// An HTTP route, and the gRPC method whose fields it takes.
pub(super) struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub rpc: &'static str,
    pub answer: Answer,
}

/// What a route answers with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    /// The method's response. If that comes in parts, all of them together.
    Response,
    /// The same, and in protobuf if the request is.
    AsAsked,
    /// The method's responses as server-sent events.
    Stream,
    /// Another message of the ledger's package.
    Message(&'static str),
    /// A delegation tree, nested.
    Tree,
    /// A file of this media type.
    File(&'static str),
}

const ABOUT: &str = "The HTTP API of a Counterfoil ledger. Wherever a route names a goal, its id or its key will do. Where the \
                     ledger authenticates, send a token or show a client certificate.";
const STREAM: &str = "Server-sent events. Each has a notice's number as its `id`, and a `WatchResponse` as its `data`. If the stream \
                      fails, its last event is named `failure`, and has a `Status`. A comment comes every second.";

pub(super) fn describe(operations: impl Iterator<Item = Operation>) -> Value {
    let (mut schemas, mut paths) = (Schemas::new(), json!({}));
    let service = schemas.pool.get_service_by_name(SERVICE_NAME).expect("the descriptors hold the service");
    let mut names = Vec::new();
    for operation in operations {
        let rpc = service.methods().find(|rpc| rpc.name() == operation.rpc).expect("each route has its method");
        let mut described = operation.describe(&rpc, &mut schemas);
        // One method has two routes: for a goal, and for the root log.
        let suffix = if names.contains(&operation.rpc) { "OfRootLog" } else { "" };
        described["operationId"] = format!("{}{suffix}", operation.rpc).into();
        names.push(operation.rpc);
        paths[operation.path][operation.method.as_str().to_lowercase()] = described;
    }
    let status = json!({"type": "object", "required": ["code", "message"], "properties": {
        "code": {"type": "integer", "description": "The gRPC status code."},
        "message": {"type": "string", "description": "What went wrong, for a person."},
    }});
    schemas.named.insert("Status".into(), status);
    let overtaken = "`Authorize` had allowed this request, and it may not go ahead now. Report it as cancelled.";
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Counterfoil ledger",
            "version": env!("CARGO_PKG_VERSION"),
            "description": ABOUT,
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "security": [{"token": []}, {"certificate": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas.named,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}, "certificate": {"type": "mutualTLS"}},
            "responses": {"Failure": {
                "description": "It failed. After a 503, send the same request again.",
                "headers": {OVERTAKEN: {"description": overtaken, "schema": {"type": "boolean"}}},
                "content": {JSON: {"schema": link("Status")}},
            }},
        },
    })
}

impl Operation {
    fn describe(&self, rpc: &MethodDescriptor, schemas: &mut Schemas) -> Value {
        let in_path: Vec<&str> =
            self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).collect();
        let (request, is_get) = (rpc.input(), self.method == Method::GET);
        let mut parameters = Vec::new();
        for field in request.fields() {
            let is_in_path = in_path.contains(&field.name());
            // A query has no lists, and the routes for consistency read none.
            if is_in_path || is_get && !field.is_list() && !in_path.contains(&"new_size") {
                let mut schema = schemas.field(&field);
                let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
                let place = if is_in_path { "path" } else { "query" };
                parameters.push(json!({
                    "name": field.name(), "in": place, "required": is_in_path, "description": description, "schema": schema,
                }));
            }
        }
        let mut described = json!({
            "description": comment(&rpc.parent_file(), rpc.path()).replace(", in parts", ""),
            "parameters": parameters,
            "responses": {"200": self.response(rpc, schemas), "default": {"$ref": "#/components/responses/Failure"}},
        });
        if rpc.is_client_streaming() {
            described["description"] = "Appends one batch of events. If there is no answer, send it again.".into();
        }
        if !is_get {
            let body = if in_path.is_empty() { schemas.message(&request) } else { schemas.object(&request, &in_path) };
            described["requestBody"] = json!({"required": true, "content": self.content(body)});
        }
        described
    }

    fn content(&self, schema: Value) -> Value {
        let mut content = json!({JSON: {"schema": schema}});
        if self.answer == Answer::AsAsked {
            content[PROTOBUF] = json!({});
        }
        content
    }

    fn response(&self, rpc: &MethodDescriptor, schemas: &mut Schemas) -> Value {
        let schema = match self.answer {
            Answer::Response | Answer::AsAsked => schemas.message(&rpc.output()),
            Answer::Message(name) => schemas.message(&schemas.find(name)),
            Answer::Tree => tree(schemas),
            Answer::File(kind) => return json!({"description": "The file.", "content": {kind: {}}}),
            Answer::Stream => {
                let stream = json!({"schema": {"type": "string"}, "x-data": schemas.message(&rpc.output())});
                return json!({"description": STREAM, "content": {"text/event-stream": stream}});
            }
        };
        json!({"description": "The answer.", "content": self.content(schema)})
    }
}

/// The shape that [`counterfoil_views::write_json`] gives a tree.
fn tree(schemas: &mut Schemas) -> Value {
    let mut properties = |name: &str, only: &[&str]| -> Map<String, Value> {
        let message = schemas.find(name);
        let fields = message.fields().filter(|field| only.is_empty() || only.contains(&field.name()));
        fields.map(|field| (field.name().to_owned(), schemas.field(&field))).collect()
    };
    let list = |name: &str, items: &str| (name.to_owned(), json!({"type": "array", "items": link(items)}));
    let of_node = properties("Node", &["event", "findings", "reaction"]);
    let (mut call, mut branch, mut tree) =
        (properties("Call", &[]), properties("Branch", &[]), properties("Goal", &[]));
    call.extend(of_node.clone());
    branch.extend(of_node);
    branch.extend([list("calls", "TreeCall"), list("other", "Node"), list("handovers", "TreeBranch")]);
    tree.extend(properties("GetTreeResponse", &["findings", "unknown", "score"]));
    tree.extend(properties("Score", &["verdict"]));
    tree.extend([("tree".to_owned(), link("TreeBranch")), list("detached", "TreeBranch")]);
    schemas.message(&schemas.find("Node"));
    for (name, properties) in [("TreeCall", call), ("TreeBranch", branch), ("Tree", tree)] {
        schemas.named.insert(name.into(), json!({"type": "object", "properties": properties}));
    }
    link("Tree")
}
