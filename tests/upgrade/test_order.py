"""The order of an upgrade that CHANGELOG.md gives, and what happens in another order."""

import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from services import eventually

from .deployment import Deployment
from .releases import NEW, OLD

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def deployment(tmp_path: Path) -> Iterator[Deployment]:
    with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.mark.parametrize("witness_turn", ["first", "last"])
def test_a_rolling_upgrade_refuses_no_append_and_loses_nothing(deployment: Deployment, witness_turn: str) -> None:
    leader, standby = deployment.start_old("standby")
    with deployment.trickle():
        deployment.require_working()
        deployment.output(OLD, "export first -o before.json")
        if witness_turn == "first":
            deployment.witness.upgrade()
            deployment.require_working()

        standby.upgrade()
        deployment.require_working()
        eventually(lambda: deployment.run(NEW, "status", ledger=standby).returncode == 0)
        assert leader.leads()

        leader.stop()
        eventually(standby.leads)
        deployment.require_working()
        leader.start(NEW)
        eventually(lambda: deployment.run(NEW, "status", ledger=leader).returncode == 0)

        if witness_turn == "last":
            deployment.witness.upgrade()
            deployment.require_working()

        # What the old release has written is packed, and the first machine takes over again.
        deployment.admin(NEW, "compact standby")
        standby.kill()
        eventually(leader.leads)
        deployment.require_working()
    deployment.require_nothing_lost()
    deployment.output(NEW, "consistency last.proof --goal third")
    deployment.output(NEW, "verify before.json")
    assert "local" not in deployment.admin(NEW, "token list ledger")


def test_a_lone_ledger_is_upgraded_by_a_restart_and_its_backup_stays_with_the_old_release(
    deployment: Deployment,
) -> None:
    (ledger,) = deployment.start_old()
    with deployment.trickle():
        deployment.require_working()
        deployment.witness.upgrade()
        deployment.require_working()
        deployment.admin(OLD, "backup ledger before")
        ledger.upgrade()
        deployment.require_working()
    deployment.require_nothing_lost()

    ledger.stop()
    assert not ledger.spawn(OLD)
    assert "has format version 2, and this counterfoil-ledger reads version 1; use a newer release" in ledger.log
    ledger.kill()
    assert "No damage" in deployment.admin(NEW, "check ledger")
    assert "No damage" in deployment.admin(OLD, "check before")


def test_a_standby_that_is_left_behind_says_so_never_leads_and_catches_up_once_upgraded(
    deployment: Deployment,
) -> None:
    leader, standby = deployment.start_old("standby")
    deployment.append()
    # Otherwise the standby would take over, and the order would be right after all.
    standby.process.send_signal(signal.SIGSTOP)
    leader.upgrade()
    eventually(leader.leads)
    standby.process.send_signal(signal.SIGCONT)
    refusal = "and this ledger reads counterfoil-bucket 1; use a newer release"
    eventually(lambda: refusal in standby.log)
    deployment.append()
    assert deployment.run(OLD, "status", ledger=standby).returncode == 1

    leader.stop()
    refused = deployment.run(OLD, "hold first --reason lawsuit")
    assert (refused.returncode, standby.leads()) == (2, False), refused

    standby.upgrade()
    deployment.append()
    deployment.require_nothing_lost()
