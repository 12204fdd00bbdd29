import re
import subprocess
import sys

from cast import run_python
from services import LIMIT, ROOT, eventually


def test_the_manuals_first_example_passes(ledger):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    done = run_python(code)
    assert (done.returncode, done.stderr) == (0, "")
    denial, goal = done.stdout.splitlines()
    assert denial.startswith("outside-scope: ")
    assert ledger.tree(goal)["verdict"] == "pass"


def test_the_refund_passes_once_it_is_approved(own_ledger):
    with subprocess.Popen([sys.executable, ROOT / "examples/python/refund.py"]) as process:
        try:
            (held,) = eventually(lambda: own_ledger.get("held").get("held"))
            own_ledger.answer(held["goal"], held["request"]["id"], "allowed")
            assert process.wait(LIMIT) == 0
        finally:
            process.kill()
    tree = own_ledger.tree(held["goal"])
    assert tree["verdict"] == "pass"
    assert [call["outcome"] for call in tree["tree"]["handovers"][0]["calls"]] == ["ok", "ok"]
