"""Each release's Python client against the other's ledger."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import counterfoil

from .deployment import Deployment
from .releases import NEW, OLD_SOURCE

# The old client can send a call after the span around it, and the ledger then judges the span under its own name.
# Whether it does is a race. CHANGELOG.md has the step.
MAY_FAIL = {"test_a_call_and_its_span_of_another_name_are_one"}


def failures(*tests: str) -> tuple[set[str], str]:
    """Runs the previous release's tests in its own environment, with the new programs."""
    pytest_options = ["-c", "tools/python/pyproject.toml", "--rootdir", ".", "--tb=short", "-rfE"]
    done = subprocess.run(
        [OLD_SOURCE / ".deps/python/bin/pytest", *pytest_options, *tests],
        cwd=OLD_SOURCE,
        env=os.environ | {"COUNTERFOIL_BIN": str(NEW.folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return set(re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", done.stdout, re.MULTILINE)), done.stdout


@pytest.mark.timeout(900)
def test_the_old_client_passes_its_own_tests_and_examples() -> None:
    failed, report = failures("tools/python/tests")
    assert failed <= MAY_FAIL, report


def test_the_new_client_keeps_its_events_until_the_ledger_is_upgraded(tmp_path: Path) -> None:
    with Deployment(tmp_path) as deployment:
        (ledger,) = deployment.start_old()
        credentials = counterfoil.Credentials(token_file=tmp_path / "writer.token")
        options = {"credentials": credentials, "spool": tmp_path / "spool"}
        client = counterfoil.Client(ledger.url, patience=1, **options)
        with (
            counterfoil.goal("desk", person="ada", enforce=True, client=client) as goal,
            pytest.raises(counterfoil.Refused),
            counterfoil.tool_call("bank.debit"),
        ):
            pytest.fail("it ran without a decision")
        with pytest.raises(counterfoil.Undelivered) as undelivered:
            client.close()
        assert (undelivered.value.lost, undelivered.value.waiting > 0) == (0, True)

        ledger.upgrade()
        deployment.output(NEW, "spool send --spool spool", token="writer")
        assert '"closed"' in deployment.output(NEW, f"events {goal.goal}")
