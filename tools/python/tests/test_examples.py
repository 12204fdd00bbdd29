import os
import re
import subprocess
import sys

import pytest

from cast import python, run_python
from services import LIMIT, ROOT, eventually


def example(word, page="docs/python.md"):
    """The manual's first example with `word` in it."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(code for code in examples if word in code)


def test_the_readmes_example_is_denied_its_call(ledger):
    done = run_python(example("bank.debit", "README.md"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "outside-scope" in done.stdout and "never runs" not in done.stdout


def test_the_manuals_smallest_example_has_no_finding(ledger):
    done = run_python(example("import counterfoil"))
    assert (done.returncode, done.stderr) == (0, "")
    assert ledger.findings(done.stdout.strip()) == []


def test_the_manuals_framework_example_is_stopped(ledger):
    pytest.importorskip("pydantic_ai")
    with subprocess.Popen(python(example("instrument_all")), stdout=subprocess.PIPE, text=True) as process:
        try:
            goal = process.stdout.readline().strip()
            eventually(lambda: goal in str(ledger.get("goals")) and ledger.tree(goal)["tree"].get("calls"))
            ledger.stop(goal)
            assert process.communicate(timeout=LIMIT)[0] == "stopped\n"
        finally:
            process.kill()
    assert [call["outcome"] for call in ledger.tree(goal)["tree"]["calls"]] == ["cancelled"]
    assert ledger.findings(goal) == []


def test_the_manuals_enforced_example_passes(ledger):
    done = run_python(example("bank.debit"))
    assert (done.returncode, done.stderr) == (0, "")
    denial, goal = done.stdout.splitlines()
    assert denial.startswith("outside-scope: ")
    assert ledger.tree(goal)["verdict"] == "pass"


def test_the_manuals_model_loop_ends_at_its_budget(ledger):
    done = run_python(example("while True"))
    assert (done.stdout.split(), done.stderr) == (["answered"] * 3 + ["budget-overcommitted"], "")


def test_the_manuals_signed_example_verifies(desk):
    (desk.folder / "policy").write_text(desk.ledger.policy.read_text())
    done = run_python(example("desk.key"), cwd=desk.folder, env=os.environ | {"COUNTERFOIL_LEDGER": desk.ledger.url})
    assert (done.returncode, done.stderr) == (0, "")
    assert desk.problems(done.stdout.strip()) == []
    assert desk.verify(desk.acks, "--online")[0] == 0


def test_the_refund_passes_once_it_is_approved(own_ledger):
    with subprocess.Popen([sys.executable, ROOT / "examples/python/refund.py"]) as process:
        try:
            (held,) = eventually(lambda: own_ledger.get("held-requests").get("requests"))
            own_ledger.answer(held["goal"], held["request"]["id"], "allowed")
            assert process.wait(LIMIT) == 0
        finally:
            process.kill()
    tree = own_ledger.tree(held["goal"])
    assert tree["verdict"] == "pass"
    assert [call["outcome"] for call in tree["tree"]["handovers"][0]["calls"]] == ["ok", "ok"]
