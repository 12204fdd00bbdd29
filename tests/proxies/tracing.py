"""Sends a program's spans to TRACES_URL, each as it ends."""

import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor


def export_spans(service, attributes=()):
    provider = TracerProvider(resource=Resource({"service.name": service, **dict(attributes)}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(os.environ["TRACES_URL"])))
    trace.set_tracer_provider(provider)
