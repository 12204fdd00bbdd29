//! Six frameworks' real traces, each sent again and again under new ids, as exporters send them over OTLP/HTTP.

use std::{cell::RefCell, fs, io::Read, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use counterfoil::ClientTls;
use counterfoil_benches::Workload;
use flate2::read::GzDecoder;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::{drive, rig::Rig};

const TRACES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/traces");
const FRAMEWORKS: [&str; 6] = ["agent-framework", "google-adk", "langgraph", "openai-agents", "pydantic-ai", "strands"];
/// What OpenTelemetry's SDKs put in a batch at most.
const BATCH_SPANS: u64 = 512;
const EXPORTERS: usize = 4;

struct Trace {
    /// Its requests one after another, which in protobuf is one request.
    encoded: Vec<u8>,
    /// Where its id stands in that.
    places: Vec<usize>,
    spans: u64,
}

fn paths(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<std::path::PathBuf>> {
    let mut all = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    all.retain(|path| path.file_name().is_some_and(|name| is_wanted(&name.to_string_lossy())));
    all.sort();
    Ok(all)
}

/// Each framework's runs of the invoice scenario, with and without arguments and prompts.
fn traces() -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for framework in
        paths(TRACES.as_ref(), |name| FRAMEWORKS.contains(&name)).context("it needs the checkout's traces")?
    {
        for run in paths(&framework, |name| name.starts_with("invoice"))? {
            let mut encoded = Vec::new();
            for file in paths(&run, |name| name.ends_with(".binpb.gz"))? {
                GzDecoder::new(fs::File::open(file)?).read_to_end(&mut encoded)?;
            }
            let resources = counterfoil_traces::from_protobuf(&encoded)?.resource_spans;
            let spans: Vec<_> = resources.iter().flat_map(|it| &it.scope_spans).flat_map(|it| &it.spans).collect();
            let is_id = |at: &usize| spans.iter().any(|span| encoded[*at..].starts_with(&span.trace_id));
            traces.push(Trace {
                places: (0..encoded.len()).filter(is_id).collect(),
                spans: spans.len() as u64,
                encoded,
            });
        }
    }
    Ok(traces)
}

/// If it `settles`, it waits for the judge afterwards, counts the alerts, and compacts the ledger.
pub async fn measure(dir: &Path, wanted: u64, settles: bool) -> Result<Value> {
    let (traces, rig, http) = (traces()?, Rig::start(dir)?, ClientTls::default().http().build()?);
    let state = RefCell::new((traces.iter().cycle(), 0, 0));
    let next = || {
        let (turns, spans, bytes) = &mut *state.borrow_mut();
        let (full, mut body) = (wanted.min(*spans + BATCH_SPANS), Vec::new());
        while *spans < full {
            let (trace, start, salt) = (turns.next()?, body.len(), rand::random::<[u8; 8]>());
            body.extend_from_slice(&trace.encoded);
            trace.places.iter().for_each(|at| body[start + at..][..8].copy_from_slice(&salt));
            *spans += trace.spans;
        }
        *bytes += body.len() as u64;
        Some(body).filter(|body| !body.is_empty())
    };
    let export = async |_| {
        while let Some(body) = next() {
            let request =
                http.post(format!("{}/v1/traces", rig.ledger.url)).header("content-type", "application/x-protobuf");
            let answer = request.body(body).send().await?.error_for_status()?.bytes().await?;
            ensure!(answer.is_empty(), "not every span was taken as it is: {}", String::from_utf8_lossy(&answer));
        }
        Ok(())
    };
    let started = Instant::now();
    try_join_all((0..EXPORTERS).map(export)).await?;
    // OTLP cannot wait for the witness, so one more event does.
    drive::flood(rig.connect().await?, &mut Workload::new(0, 1), 1, 1).await?;
    let (seconds, (_, spans, bytes)) = (started.elapsed().as_secs_f64(), state.into_inner());

    rig.witnessed(spans + 1).await?;
    let memory = rig.memory("VmHWM");
    let alerts = if settles {
        rig.until_judged().await?;
        Some(rig.alerts().await?)
    } else {
        None
    };
    let (hot, compacting) = (rig.disk("")?[0], settles.then(|| rig.compact()).transpose()?);
    let packed = compacting.map(|_| rig.disk(".pack")).transpose()?.map(|bytes| bytes[0] / spans);
    Ok(json!({
        "alerts": alerts,
        "seconds_to_compact": compacting,
        "pack_bytes_per_span": packed,
        "ledger_disk_bytes_per_span_before_that": hot / spans,
        "spans": spans,
        "spans_per_s": (spans as f64 / seconds).round(),
        "bytes_per_span": bytes / spans,
        "ledger_disk_bytes_per_span": rig.finish()?[0] / spans,
        "ledger_peak_mib": memory[0],
    }))
}
