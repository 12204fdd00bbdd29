from contextlib import ExitStack

import pytest

from . import keys
from .a2a_proxy import A2aProxy
from .goals import Goal
from .mcp_gateway import McpGateway, MockServer
from .mcp_proxy import McpProxy
from .mock_agent import MockAgent
from .sdk_agent import SdkAgent


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("COUNTERFOIL_GOAL", raising=False)
    monkeypatch.delenv("COUNTERFOIL_BRANCH", raising=False)
    monkeypatch.delenv("COUNTERFOIL_PERSON", raising=False)
    # A proxy would otherwise take over the tasks that an earlier test has left.
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def goal(ledger):
    """A goal that is open, and allows everything."""
    return Goal(ledger).open()


@pytest.fixture
def saved(tmp_path):
    """Gives the files of the open tasks."""
    return lambda: list((tmp_path / "spool/tasks").glob("*/*"))


def _starter(kind):
    with ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(kind(*arguments, **options))


@pytest.fixture
def mcp_proxy():
    yield from _starter(McpProxy)


@pytest.fixture
def mcp_gateway():
    yield from _starter(McpGateway)


@pytest.fixture
def mock_server():
    yield from _starter(MockServer)


@pytest.fixture
def mcp_server(mock_server):
    return mock_server()


@pytest.fixture
def a2a_proxy():
    yield from _starter(A2aProxy)


@pytest.fixture
def mock_agent():
    yield from _starter(MockAgent)


@pytest.fixture
def agent(mock_agent):
    return mock_agent()


@pytest.fixture
def sdk_agent():
    yield from _starter(SdkAgent)


@pytest.fixture
def trusting(tmp_path):
    """The options with which the proxy trusts the key that `keys.sign` uses by default."""
    (tmp_path / "agent.pem").write_text(keys.pem())
    return ["--keys", tmp_path / "agent.pem"]
