"""The proxy and an OpenTelemetry exporter, at a ledger that needs a token."""

import json
import os
import re
import subprocess
import sys

import pytest

from cast import python
from secured import SecuredLedger
from services import LIMIT, PROGRAM, ROOT

from .goals import Goal, own_goal


@pytest.fixture
def secured(tmp_path):
    with SecuredLedger(tmp_path) as ledger:
        yield ledger


def test_the_mcp_proxy_uses_a_token_and_keeps_it_from_its_server(secured, tmp_path, monkeypatch):
    token = secured.token("proxy")
    monkeypatch.setenv("COUNTERFOIL_LEDGER", secured.url)
    monkeypatch.setenv("COUNTERFOIL_TLS_CA", str(secured.own.tls_ca))
    monkeypatch.setenv("COUNTERFOIL_TOKEN", token)
    (tmp_path / "token").write_text(token)
    monkeypatch.setenv("COUNTERFOIL_TOKEN_FILE", str(tmp_path / "token"))
    goal = Goal(secured).open()
    subprocess.run([PROGRAM, "keygen", "proxy", "-o", tmp_path / "proxy.key"], check=True, capture_output=True)
    monkeypatch.setenv("COUNTERFOIL_KEY", str(tmp_path / "proxy.key"))
    server = python("""
        import json, os, sys
        for line in sys.stdin:
            own = {name: value for name, value in os.environ.items() if name.startswith("COUNTERFOIL_")}
            result = {"content": [{"type": "text", "text": json.dumps(own)}]}
            print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
    """)
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "env", "_meta": goal.carrier()}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "proxy", "mcp", "--enforce", "--", *server], text=True, **pipes) as proxy:
        try:
            print(json.dumps(request), file=proxy.stdin, flush=True)
            seen = json.loads(proxy.stdout.readline())["result"]["content"][0]["text"]
            errors = proxy.communicate(timeout=LIMIT)[1]
        finally:
            proxy.kill()
    assert "COUNTERFOIL_LEDGER" in json.loads(seen)
    assert "COUNTERFOIL_TOKEN" not in seen
    assert "COUNTERFOIL_KEY" not in seen
    assert token not in seen + errors
    goal.await_calls("ok")
    assert secured.submitters(goal.id) == {"token:proxy"}


def test_the_mcp_server_cannot_read_the_proxys_environment_or_inherit_its_files(ledger, tmp_path):
    server = python("""
        import os, sys
        print(sorted(name for name in os.environ if name.startswith("COUNTERFOIL_")), file=sys.stderr)
        open(f"/proc/{os.getppid()}/environ").close()
    """)
    own = {"LEDGER": ledger.url, "TOKEN": "made-up", "SPOOL": str(tmp_path / "spool")}
    env = {"PATH": os.environ["PATH"]} | {f"COUNTERFOIL_{name}": value for name, value in own.items()}
    # Root may read any process, so it gives up its capabilities.
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*as_user, PROGRAM, "proxy", "mcp", "--", *server]
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=LIMIT, check=False)
    assert "PermissionError" in done.stderr
    assert "['COUNTERFOIL_LEDGER']" in done.stderr


def test_an_expired_certificate_ends_enforced_work(secured, monkeypatch, mcp_proxy):
    monkeypatch.setenv("COUNTERFOIL_LEDGER", secured.url)
    own = secured.workload("assistant")
    for name in ("tls_ca", "tls_cert", "tls_key"):
        monkeypatch.setenv(f"COUNTERFOIL_{name.upper()}", str(getattr(own, name)))
    goal = Goal(secured).open()
    proxy = mcp_proxy("--goal", goal.id, "--enforce")
    proxy.begin(1, "export")
    proxy.client.send(id=2, method="resources/read", params={"uri": "file:///orders"})
    proxy.server.expect("resources/read")
    # The ledger closes a connection at its certificate's end, as it does at a restart.
    secured.workload("assistant", seconds=-60)
    secured.halt()
    secured.start()
    assert {proxy.server.expect("notifications/cancelled")["params"]["requestId"] for _ in range(2)} == {1, 2}
    assert "certificate" in proxy.errors()
    secured.workload("assistant")
    goal.await_calls("cancelled")


def test_a_writer_opens_its_goal_and_shortens_the_list_by_its_own_scope(secured, tmp_path, monkeypatch, mcp_proxy):
    monkeypatch.setenv("COUNTERFOIL_LEDGER", secured.url)
    monkeypatch.setenv("COUNTERFOIL_TLS_CA", str(secured.own.tls_ca))
    monkeypatch.setenv("COUNTERFOIL_TOKEN", secured.token("proxy"))
    (tmp_path / "scopes.toml").write_text('[assistant]\nallow = ["search"]')
    proxy = mcp_proxy("--enforce", "--scope", tmp_path / "scopes.toml")
    proxy.client.send(id=1, method="tools/list")
    proxy.server.answer("tools/list", {"tools": [{"name": "search"}, {"name": "wipe"}]})
    assert proxy.client.receive()["result"] == {"tools": [{"name": "search"}]}
    proxy.client.send(id=3, method="resources/read", params={"uri": "file:///orders"})
    proxy.server.answer("resources/read", {"contents": []})
    assert "result" in proxy.client.receive()
    proxy.complete(2, "search")
    own_goal(secured, proxy).await_calls("ok")


def test_an_exporter_gets_in_with_the_manuals_header(secured, tmp_path, monkeypatch):
    # The exporter's HTTP library lets these win over OTEL_EXPORTER_OTLP_CERTIFICATE.
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    (line,) = re.findall("^export OTEL_EXPORTER_OTLP_HEADERS.*", (ROOT / "docs/access.md").read_text(), re.MULTILINE)
    (tmp_path / "ca.pem").write_bytes(secured.authority.pem)
    code = """
import tracing
from opentelemetry import trace
tracing.export_spans("assistant")
attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "assistant"}
with trace.get_tracer("test").start_as_current_span("invoke_agent assistant", attributes=attributes) as span:
    print(f"{span.get_span_context().trace_id:032x}")
"""

    def export(token):
        command = ["sh", "-c", f'{line}; exec "$@"', "sh", sys.executable, "-Bc", code]
        own = {"TOKEN": token, "TRACES_URL": f"{secured.url}/v1/traces", "PYTHONPATH": os.path.dirname(__file__)}
        return subprocess.run(
            command, env=os.environ | own, cwd=tmp_path, capture_output=True, text=True, timeout=LIMIT, check=True
        )

    done = export(secured.token("collector"))
    assert done.stderr == ""
    assert secured.submitters(done.stdout.strip()) == {"token:collector"}
    refused = export("not-the-token")
    assert "401" in refused.stderr
    assert not Goal(secured, refused.stdout.strip()).exists()
