"""The commands in the previous release's README and manual, beside this release's services.

A line of an `sh` or `console` block is run if it starts with one of the programs, unless `<!-- not run: WHY -->` stands
before the block. It must exit with 0, or as its comment says. Text for people may change, so it is not compared.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from services import LIMIT, Ledger

from .releases import NEW, OLD, OLD_SOURCE, Programs

BLOCK = re.compile(r"(<!-- not run:[^\n]*\n+)?```(\w*)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(counterfoil(?:-ledger|-witness)? .*)$", re.MULTILINE)

# The commands that now exit otherwise, by page. CHANGELOG.md has a step for each.
CHANGED = {
    # The example reports its ends after the grace period, so the stop is not confirmed.
    "control.md": {"counterfoil stop refund-1 --branch clerk --reason 'took money'"},
}
# The old command line cannot check an extract that was made under the new rules.
NEED_THE_NEW_COMMAND_LINE = {page: {"counterfoil verify extract.zip"} for page in ("README.md", "incidents.md")}


def commands(page: Path) -> list[str]:
    blocks = BLOCK.findall(page.read_text())
    run = [text for is_skipped, language, text in blocks if not is_skipped and language in ("sh", "console")]
    return [line for text in run for line in COMMAND.findall(text)]


# The guide in deploy.md is for two parties, and has a test of its own below.
PAGES = [page for page in sorted(OLD_SOURCE.glob("docs/*.md")) if commands(page) and page.name != "deploy.md"]


def surprises(page: Path, programs: Programs, folder: Path) -> Iterator[tuple[str, str]]:
    """Follows `page` with this command line, and gives each command that exits otherwise, with what it said."""
    (folder / "examples").symlink_to(OLD_SOURCE / "examples")
    (folder / "bin").mkdir()
    for program in (programs.cli, NEW.ledger, NEW.witness):
        (folder / "bin" / program.name).symlink_to(program)
    starts_empty = page.name in ("README.md", "control.md")
    ledger = Ledger(folder / "counterfoil-data", *([] if starts_empty else ["--examples"]))
    try:
        env = ledger.env | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        for line in commands(page):
            done = subprocess.run(
                ["bash", "-c", line], cwd=folder, env=env, input="", capture_output=True, text=True, timeout=LIMIT
            )
            if done.returncode != int("exits with 1" in line):
                yield line.partition("#")[0].strip(), done.stdout + done.stderr
    finally:
        ledger.halt()


@pytest.mark.parametrize("page", [OLD_SOURCE / "README.md", *PAGES], ids=lambda page: page.name)
def test_the_old_commands_run_as_written(page: Path, tmp_path: Path) -> None:
    assert commands(page)
    found = dict(surprises(page, NEW, tmp_path))
    assert set(found) == CHANGED.get(page.name, set()), "".join(found.values())


@pytest.mark.parametrize("page", [OLD_SOURCE / "README.md", *PAGES], ids=lambda page: page.name)
def test_the_old_command_line_works_with_the_new_services(page: Path, tmp_path: Path) -> None:
    found = dict(surprises(page, OLD, tmp_path))
    assert set(found) == NEED_THE_NEW_COMMAND_LINE.get(page.name, set()), "".join(found.values())


@pytest.mark.timeout(300)
def test_the_old_guide_deploys_the_new_programs_with_the_old_configuration() -> None:
    done = subprocess.run(["bash", OLD_SOURCE / "tests/guide.sh", NEW.folder], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "guide: ok\n"), done.stderr
