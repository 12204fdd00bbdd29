"""Checks the dashboard's queries against what the services answer at /metrics."""

import json
import re

import promql_parser
from promql_parser import AggregateExpr, BinaryExpr, MatrixSelector, VectorSelector

from services import ROOT

DASHBOARD = ROOT / "deploy/dashboard.json"
# Prometheus adds these to every series.
TARGET_LABELS = {"job", "instance"}


def _series(text):
    """The labels of each series, by the metric's name."""
    found = {}
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", text, re.MULTILINE):
        found.setdefault(name, []).append(dict(re.findall(r'(\w+)="([^"]*)"', labels)))
    return found


def _labels(node, metrics):
    """The labels of what `node` gives. It fails at a metric, a label or a label's value that does not exist."""
    if isinstance(node, MatrixSelector):
        return _labels(node.vector_selector, metrics)
    if isinstance(node, VectorSelector):
        matchers = {matcher.name: matcher.value for matcher in node.matchers.matchers}
        service = "witness" if "witness" in matchers.get("job", node.name) else "ledger"
        assert node.name in metrics[service], f"the {service} has no {node.name}"
        series = metrics[service][node.name]
        for label in matchers.keys() - TARGET_LABELS:
            assert matchers[label] in {it.get(label) for it in series}, f"{node.name} has no {label}={matchers[label]}"
        return TARGET_LABELS | series[0].keys()
    if isinstance(node, AggregateExpr):
        inner, kept = _labels(node.expr, metrics), set(node.modifier.labels if node.modifier else [])
        assert kept <= inner, f"{node} groups by a label that is not there"
        return kept
    if isinstance(node, BinaryExpr):
        left, right = _labels(node.lhs, metrics), _labels(node.rhs, metrics)
        if node.modifier and node.modifier.matching:
            assert set(node.modifier.matching.labels) <= left & right, f"{node} joins on a label that is not there"
        return left
    return set().union(*(_labels(argument, metrics) for argument in getattr(node, "args", [])))


def check_query(query, labels, **texts):
    """`query` must fit the metrics of the `ledger` and the `witness`, and its result must have `labels`."""
    parsed = promql_parser.parse(query.replace("$__rate_interval", "1m"))
    found = _labels(parsed, {service: _series(text) for service, text in texts.items()})
    assert set(labels) <= found, f"{query} has only the labels {found}"


def queries():
    """Each query of the dashboard, with the labels that are read from its result."""
    dashboard = json.loads(DASHBOARD.read_text())
    variables = dashboard["templating"]["list"]
    known = {variable["name"] for variable in variables} | {"__rate_interval", "__all"}
    assert set(re.findall(r"\$\{?(\w+)", DASHBOARD.read_text())) <= known
    for variable in variables:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield query, [label]
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            yield target["expr"], re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
