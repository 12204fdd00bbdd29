"""The A2A proxy reaches `--to` and nothing else."""

import os
import sys

import pytest

from . import keys
from .goals import run
from .mock_agent import CARD_PATH, Raw


@pytest.fixture
def other(mock_agent):
    """A second agent, which must see no request."""
    other = mock_agent()
    yield other
    assert other.requests == []


def test_a_card_that_names_another_address_gives_only_its_path(ledger, agent, other, a2a_proxy):
    agent.card["supportedInterfaces"][0]["url"] = f"{other.url}/rpc"
    assert "task" in a2a_proxy(agent.url).submit()["result"]
    assert agent.await_request("SendMessage").path == "/rpc"


@pytest.mark.parametrize(
    ("to", "listed", "used"),
    [
        ("/agents/a", "/agents/a/rpc", "/agents/a/rpc"),
        ("/agents/a/", "/agents/a", "/agents/a"),
        ("/agents/a", "/agents/ab", "/agents/a"),
        ("/agents/a", "/agents/a/../b", "/agents/a"),
    ],
)
def test_the_path_must_lie_below_the_given_one(ledger, agent, a2a_proxy, to, listed, used):
    agent.card["supportedInterfaces"][0]["url"] = agent.url + listed
    a2a_proxy(agent.url + to).submit()
    assert [request.path for request in agent.requests[:3]] == [f"/agents/a{CARD_PATH}", CARD_PATH, used]


def test_the_card_below_the_given_path_comes_first(ledger, agent, a2a_proxy):
    agent.pages[f"/agents/a{CARD_PATH}"] = agent.card | {"name": "inner"}
    assert a2a_proxy(f"{agent.url}/agents/a").card()["name"] == "inner"


def test_a_redirect_of_the_card_is_not_followed(ledger, agent, other):
    agent.pages[CARD_PATH] = Raw(302, headers={"location": other.url + CARD_PATH})
    result = run("proxy", "a2a", "--to", agent.url, "--listen", "127.0.0.1:0")
    assert (result.returncode, "redirect" in result.stderr) == (2, True)


@pytest.mark.parametrize(("status", "state"), [(302, "rejected"), (307, "rejected"), (303, "admitted")])
def test_a_redirect_of_a_message_is_neither_followed_nor_passed_on(goal, agent, other, a2a_proxy, status, state):
    agent.methods["SendMessage"] = Raw(status, headers={"location": other.url})
    proxy = a2a_proxy(agent.url)
    assert "redirect" in proxy.submit(goal.carrier())["error"]["message"]
    proxy.end()
    assert [task["state"] for task in goal.tasks()] == [state]


def test_neither_the_environment_nor_the_clients_host_header_changes_the_address(ledger, agent, other, a2a_proxy):
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    env |= dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY"], other.url)
    assert "task" in a2a_proxy(agent.url, env=env).submit({"host": other.url.removeprefix("http://")})["result"]
    assert f"http://{agent.await_request('SendMessage').headers['host']}" == agent.url


@pytest.mark.skipif(sys.platform != "linux", reason="only there does SSL_CERT_FILE name the trusted certificates")
def test_https_needs_a_certificate_that_the_machine_trusts(ledger, mock_agent, a2a_proxy, tmp_path):
    agent = mock_agent(keys.tls_for_loopback(tmp_path / "agent.crt"))
    result = run("proxy", "a2a", "--to", agent.url, "--listen", "127.0.0.1:0")
    assert (result.returncode, "certificate" in result.stderr, agent.requests) == (2, True, [])
    proxy = a2a_proxy(agent.url, env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "agent.crt")})
    assert "task" in proxy.submit()["result"]


def test_an_address_that_is_no_bare_url_is_refused(ledger, other):
    for to in (other.url.replace("http", "ftp"), other.url.replace("//", "//me:pw@"), f"{other.url}?key=1"):
        result = run("proxy", "a2a", "--to", to, "--listen", "127.0.0.1:0")
        assert (result.returncode, "--to" in result.stderr) == (2, True)
