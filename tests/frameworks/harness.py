"""What the scenarios share: a note of what really happened, and a copy of the spans that say so.

A scenario runs as `python tests/frameworks/run_FRAMEWORK.py SCENARIO DIR`. It leaves `truth.json` and `NNN.binpb.gz`,
its export requests, in DIR.
"""

import contextlib
import gzip
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

ROOT = Path(__file__).resolve().parents[2]
BATCH = 12


def note(kind, entry):
    with (Path(sys.argv[2]) / "notes.jsonl").open("a") as notes:
        notes.write(json.dumps([kind, entry]) + "\n")


def delegated(giver, taker, mechanism):
    """`mechanism` is agent_as_tool, handoff, hand_back, or workflow where the code and not an agent chose."""
    note("delegations", {"from": giver, "to": taker, "mechanism": mechanism})


def called(agent, tool, outcome="ok"):
    note("tool_calls", {"agent": agent, "tool": tool, "outcome": outcome})


def used(input_tokens, output_tokens):
    note("tokens", input_tokens + output_tokens)


def in_another_process(scenario):
    """Runs another function of this script under the current span."""
    carrier = {}
    propagate.inject(carrier)
    env = {**os.environ, "SCENARIO_PARENT": json.dumps(carrier)}
    subprocess.run([sys.executable, sys.argv[0], scenario, sys.argv[2]], env=env, check=True, timeout=120)


class Files(SpanExporter):
    def export(self, spans):
        request = encode_spans(spans).SerializeToString()
        # Stack traces name local folders. The same length keeps the protobuf whole.
        for path in (sys.prefix, sys.base_prefix, str(ROOT)):
            request = request.replace(path.encode(), b"/" + b"_" * (len(path.encode()) - 1))
        for number in itertools.count():
            with contextlib.suppress(FileExistsError), open(f"{sys.argv[2]}/{number:03}.binpb.gz", "xb") as file:
                file.write(gzip.compress(request, mtime=0))
                return SpanExportResult.SUCCESS


def main(instrument, scenarios, parts=()):
    """`instrument` takes the tracer provider. A scenario returns the name of its root agent, or of its workflow."""
    if len(sys.argv) == 1:
        print("\n".join(scenario.__name__ for scenario in scenarios))
        return
    folder, parent = Path(sys.argv[2]), os.environ.get("SCENARIO_PARENT")
    folder.mkdir(parents=True, exist_ok=bool(parent))
    provider = TracerProvider(resource=Resource.create({"service.name": "worker" if parent else "desk"}))
    provider.add_span_processor(BatchSpanProcessor(Files(), max_export_batch_size=BATCH))
    trace.set_tracer_provider(provider)
    instrument(provider)

    scenario = next(one for one in [*scenarios, *parts] if one.__name__ == sys.argv[1])
    with trace.use_span(trace.get_current_span(propagate.extract(json.loads(parent or "{}")))):
        root = scenario()
    provider.shutdown()
    if parent:
        return
    truth = {"root_agent": root, "delegations": [], "tool_calls": [], "tokens": []}
    for line in (folder / "notes.jsonl").read_text().splitlines():
        kind, entry = json.loads(line)
        truth[kind].append(entry)
    (folder / "truth.json").write_text(json.dumps({**truth, "tokens": sum(truth["tokens"])}, indent=1) + "\n")
    (folder / "notes.jsonl").unlink()
