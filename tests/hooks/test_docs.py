"""The lines and examples of docs/hooks.md."""

import re
from importlib.metadata import version

import pytest
from story import only

import counterfoil
from cast import run_python
from services import LIMIT, ROOT

PAGE = (ROOT / "docs/hooks.md").read_text()
FIRST, SECOND = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_line_is_the_one_that_is_tested(framework):
    name, found = framework.__name__.removeprefix("drivers."), {}
    line, packages = re.search(rf"\| `(from counterfoil\.frameworks\.{name} .*?)` \|(.*)\|", PAGE).groups()
    exec(line, found)
    assert found["enforce"] is framework.enforce
    stated = dict(re.findall(r"`(\S+)` (\S+)", packages))
    assert stated and stated == {package: version(package) for package in stated}


def test_the_first_example_denies_the_refund(ledger):
    done = run_python(FIRST)
    assert (done.returncode, done.stderr) == (0, "")
    answer, goal = done.stdout.splitlines()
    assert re.search(r"`(This was not allowed.*)…`", PAGE)[1] in answer
    assert "shipped" in answer and "refunded" not in answer
    assert ledger.findings(goal) == []


@only("pydantic_ai")
def test_the_second_example_pays_within_its_scope(framework, ledger, capsys):
    exec(SECOND, {})
    counterfoil.flush(LIMIT)
    goal = capsys.readouterr().out.strip()
    (payer,) = ledger.tree(goal)["tree"]["handovers"]
    assert [(call["tool"], call["outcome"]) for call in payer["calls"]] == [("bank.pay", "ok")]
    assert "iban" not in str(ledger.events(goal))
    assert ledger.tree(goal)["verdict"] == "pass"


@pytest.mark.parametrize("module", ["counterfoil", "counterfoil.frameworks"])
def test_no_framework_is_imported_until_it_is_used(module):
    done = run_python(f"import sys, {module}; print(*sys.modules)")
    assert set(done.stdout.split()) & {module, "agents", "langgraph", "pydantic_ai", "google.adk"} == {module}
