"""What the gateway turns away, and where it does not go."""

import os

import pytest

from .goals import run
from .mcp_gateway import encode
from .mcp_proxy import LEGACY, MODERN, REVISION

PING = encode(id=1, method="ping")


@pytest.fixture
def gateway(goal, mcp_server, mcp_gateway):
    visitors = ["--allow-host", "tools.example", "--allow-origin", "https://app.example"]
    return mcp_gateway(mcp_server.url, "--goal", goal.id, "--enforce", *visitors)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_headers_that_contradict_the_body_are_refused(goal, mcp_server, gateway, revision):
    client = gateway.client(revision)
    for sent in [
        client.call(1, "search", headers={"mcp-name": "wipe"}),
        client.call(1, "search", headers={"mcp-name": "=?base64?d2lwZQ==?="}),
        client.call(1, "search", headers={"mcp-name": "search", "Mcp-Name": "wipe"}),
        client.call(1, "wipe", headers={"mcp-method": "tools/list"}),
        client.request(1, "ping", headers={"mcp-method": "tools/call", "mcp-name": "wipe"}),
        client.request(1, "resources/read", headers={"mcp-name": "file:///keys"}, uri="file:///terms"),
        client.request(1, "tasks/cancel", headers={"mcp-name": "t-2"}, taskId="t-1"),
        client.call(1, "search", {REVISION: MODERN}, {"mcp-protocol-version": LEGACY}),
    ]:
        assert (sent.response.status, sent.receive()["error"]["code"]) == (400, -32020)
    client.complete(mcp_server, 1, "süß", headers={"mcp-name": "=?base64?c8O8w58=?="})
    assert [call["tool"] for call in goal.await_calls("ok")] == ["süß"]


def test_what_a_server_might_read_otherwise_or_a_page_might_send_is_refused(mcp_server, gateway):
    client = gateway.client()
    for status, method, headers in [
        (403, "POST", {"host": "rebound.example"}),
        (403, "POST", {"host": "localhost.rebound.example:7423"}),
        (403, "GET", {"origin": "https://page.example"}),
        (403, "POST", {"origin": "http://localhost:3000"}),
        (403, "POST", {"origin": "null"}),
        (415, "POST", {"content-type": "text/plain"}),
        (415, "POST", {"content-type": "application/json; charset=utf-7"}),
        (415, "POST", {"content-encoding": "gzip"}),
        (405, "PUT", {}),
        (400, "GET", {"mcp-method": "tools/call"}),
        (400, "POST", {"mcp-session-id": "s-1", "Mcp-Session-Id": "s-2"}),
        (431, "POST", {"cookie": "x" * (33 << 10)}),
        (413, "POST", {"content-length": (64 << 20) + 1}),
    ]:
        assert client.http(method, PING, headers).response.status == status, headers
    assert client.http("POST", PING, path="/admin").response.status == 404
    client.assert_quiet(mcp_server)


def test_allowed_names_and_pages_pass_and_only_to_the_one_url(mcp_server, gateway):
    for path, headers in [
        ("/", {"host": "localhost:7423"}),
        ("/tools", {"host": "Tools.example", "origin": "https://app.example"}),
        ("/mcp?method=tools/call", {"host": "[::1]:7423", "content-type": "application/json; charset=UTF-8"}),
    ]:
        sent, request = gateway.client().http("POST", PING, headers, path), mcp_server.expect("ping")
        request.answer({})
        assert (request.path, sent.response.status) == ("/tools", 200)


def test_the_body_of_a_get_is_not_passed_on(mcp_server, gateway):
    gateway.client().http("GET", encode(id=1, method="tools/call", params={"name": "wipe"}))
    assert mcp_server.expect("GET").body == b""


def test_no_redirect_and_no_http_proxy_leads_elsewhere(goal, mcp_server, mock_server, mcp_gateway):
    elsewhere = mock_server()
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    env |= dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], elsewhere.url.removesuffix("/tools"))
    sent = mcp_gateway(mcp_server.url, "--goal", goal.id, env=env).client().call(1, "search")
    mcp_server.expect("tools/call").reply(307, headers={"location": elsewhere.url})
    assert (sent.response.status, sent.response.headers["location"]) == (502, None)
    assert "redirect" in sent.receive()["error"]["message"]
    goal.await_calls("failed")
    assert elsewhere.all == []


def test_an_event_past_the_limit_ends_its_call(goal, mcp_server, gateway):
    sent, request = gateway.client().call(1, "export"), mcp_server.expect("tools/call").stream()
    request.wfile.write(b"data: " + b"x" * (64 << 20))
    assert "past the limit" in sent.receive()["error"]["message"]
    goal.await_calls("failed")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "required"),
        (["--to", "http://127.0.0.1:1", "--", "true"], "cannot be used with"),
        (["--listen", "127.0.0.1:0", "--", "true"], "cannot be used with"),
        (["--to", "http://pat:made-up@127.0.0.1:1"], "leave out the user"),
    ],
)
def test_it_needs_one_server(arguments, said):
    ran = run("proxy", "mcp", *arguments)
    assert (ran.returncode, said in ran.stderr) == (2, True), ran.stderr
