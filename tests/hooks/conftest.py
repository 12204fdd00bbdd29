import importlib
import os

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

# No framework may upload anything, or look for a cloud's metadata server.
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", LOGFIRE_SEND_TO_LOGFIRE="false")
os.environ.update(NO_GCE_CHECK="true", PYDANTIC_AI_NO_BANNER="1")

pytest.register_assert_rewrite("story")

FRAMEWORKS = ["openai_agents", "langgraph", "pydantic_ai", "google_adk"]


class Switch(SpanExporter):
    """The global provider can be set only once, so its spans go nowhere unless a test wants them."""

    exporter = None

    def export(self, spans):
        return self.exporter.export(spans) if self.exporter else SpanExportResult.SUCCESS


@pytest.fixture(scope="session")
def _switch():
    provider, switch = TracerProvider(), Switch()
    provider.add_span_processor(SimpleSpanProcessor(switch))
    trace.set_tracer_provider(provider)
    return switch


@pytest.fixture(params=FRAMEWORKS)
def framework(request, ledger):
    """A driver whose framework is enforced, with no options."""
    driver = importlib.import_module(f"drivers.{request.param}")
    driver.enforce()
    return driver


@pytest.fixture
def traces(framework, ledger, _switch):
    """The framework's spans go to the ledger too, each as it ends."""
    _switch.exporter = OTLPSpanExporter(f"{ledger.url}/v1/traces")
    undo = framework.trace(trace.get_tracer_provider())
    yield
    undo()
    _switch.exporter.shutdown()
    _switch.exporter = None
