//! An OTLP export request, as the events that it gives.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;

use crate::{BadRequest, Encoding, Item, Signal, events, logs, notes, request};

/// One item for each span or log record of the request in `bytes`, in order. Each is made when it is asked for.
/// A bad value costs at most its own item.
pub fn read_export(
    signal: Signal,
    encoding: Encoding,
    bytes: &[u8],
) -> Result<Box<dyn Iterator<Item = Item> + Send>, BadRequest> {
    Ok(match signal {
        Signal::Traces => Box::new(events(request::traces(encoding, bytes)?).map(Some)),
        Signal::Logs => Box::new(log_items(request::logs(encoding, bytes)?)),
    })
}

fn log_items(request: ExportLogsServiceRequest) -> impl Iterator<Item = Item> + Send {
    let mut faults = Vec::new();
    for resource in &request.resource_logs {
        let of_resource = resource.resource.as_ref().map_or(&[][..], |resource| &resource.attributes);
        for scope in &resource.scope_logs {
            let of_scope = scope.scope.as_ref().map_or(&[][..], |scope| &scope.attributes);
            faults.extend(scope.log_records.iter().map(|record| {
                let changes = || Ok(notes::changes(&record.attributes, of_scope, of_resource));
                notes::refusal("log record", &record.attributes).map_or_else(changes, Err)
            }));
        }
    }
    logs::events(request).zip(faults).map(|(item, fault)| match fault {
        Ok(changes) => Some(item?.map(|imported| notes::warn(imported, changes))),
        Err(refusal) => Some(Err(refusal)),
    })
}
