"""The verifier's page: from a file, and as a witness serves it."""

import base64
import json
import re
import subprocess
import urllib.request
import zipfile

import pytest
from playwright.sync_api import expect

from services import LIMIT, PROGRAM, ROOT

from .pages import download
from .scene import Goal, run, scope
from .test_incidents import open_incident

PAGE = PROGRAM.parent.parent / "share/counterfoil/verify.html"
# The end-to-end tests leave here every file that they gave to `verify`.
CORPUS = PROGRAM.parent.parent / "tmp/verified"
OUTCOMES = {0: "verified", 1: "refused", 2: "unable"}

CHECK = """async ([policy, producers, encoded]) => {
    const result = document.getElementById("result"), transfer = new DataTransfer();
    document.getElementById("policy").value = policy;
    document.getElementById("producers").value = producers;
    transfer.items.add(new File([Uint8Array.fromBase64(encoded)], "file"));
    dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, cancelable: true}));
    delete result.dataset.outcome;
    while (!result.dataset.outcome) await new Promise((done) => setTimeout(done, 2));
    const texts = (selector) => [...result.querySelectorAll(selector)].map((it) => it.textContent);
    return [result.dataset.outcome, texts(".headline")[0], texts("dd")];
}"""


def timeless(message):
    """The page and the command line look at the clock at different moments."""
    return re.sub(r"\d+ seconds", "some seconds", message)


def outcome(page):
    return page.locator("#result[data-outcome]").get_attribute("data-outcome")


@pytest.fixture
def offline(visit):
    """The page, from its file. It may ask for nothing else."""
    page, asked = visit(PAGE.as_uri(), offline=True), []
    page.on("request", lambda request: asked.append(request.url))
    yield page
    assert [url for url in asked if not url.startswith("blob:")] == []


@pytest.mark.timeout(600)
def test_it_gives_the_command_lines_answer_for_every_file_in_the_tests(offline):
    files = [(file, file.with_suffix(".policy")) for file in sorted(CORPUS.glob("*.file"))]
    pinned = [file for file in ROOT.glob("tests/pinned/*/*") if file.suffix in (".zip", ".tlog-proof", ".json")]
    seen = set()
    for file, policy in files + [(file, file.with_name("policy")) for file in pinned]:
        producers = file.with_suffix(".producers")
        keys = ["--policy", policy, *(["--producers", producers] if producers.exists() else [])]
        done = subprocess.run([PROGRAM, "verify", file, *keys], capture_output=True, text=True, timeout=LIMIT)
        if "cannot read the policy" in done.stderr:
            continue
        listed = producers.read_text() if producers.exists() else ""
        given = [policy.read_text(errors="replace"), listed, base64.b64encode(file.read_bytes()).decode()]
        shown, headline, rows = offline.evaluate(CHECK, given)
        first, *lines = (done.stdout or done.stderr).splitlines()
        assert shown == OUTCOMES[done.returncode], (file, first, headline)
        # Only the command line speaks of its options.
        said = headline.lower().rstrip(".").removeprefix("the producers' keys cannot be read: ")
        assert timeless(said) in timeless(first.lower()), (file, first, headline)
        assert all(row in done.stdout for row in rows), (file, rows, lines)
        kind = re.search("report|events? of|is in its goal|ALARM|PROMISE|$", headline)[0]
        seen.add((shown, kind if shown == "verified" else ""))
    assert len(files) > 150 and len(seen) >= 7, "run `make test` first"


def test_an_extract_goes_from_the_console_to_the_witnesss_page_with_the_ledger_off(own_ledger, visit, tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    goal = Goal(own_ledger).open(limits=scope("clerk", "orders.*")).hand("clerk").call("pay", "clerk", hostile).send()
    console = open_incident(own_ledger, visit, goal)
    extract = download(console, console.get_by_role("button", name="download the extract"), tmp_path)
    console.close()
    own_ledger.halt()
    serve = [PROGRAM.with_name("counterfoil-witness"), "serve", tmp_path / "ledger/witness", "--listen", "127.0.0.1:0"]
    key = re.search(r"^log (\S+)", (tmp_path / "ledger/policy").read_text(), re.MULTILINE)[1]
    with subprocess.Popen([*serve, "--ledger", key], stdout=subprocess.PIPE, text=True) as witness:
        try:
            address = witness.stdout.readline().split()[-1]
            page = visit(address)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=LIMIT) as served:
                assert key.split("+")[0] not in served.read().decode()
        finally:
            witness.terminate()

    expect(page.locator("#trusted")).to_contain_text("This page trusts localhost/witness")
    page.locator("#file").set_input_files(extract)
    assert outcome(page) == "verified"
    expect(page.locator("#result")).to_contain_text(
        "report.pdf, report.html and report.json are what the evidence gives"
    )
    expect(page.locator(".findings")).to_contain_text(f"The call to {hostile} by clerk")
    assert page.locator(".tree bdi").all_text_contents()[:3] == ["assistant", "clerk", hostile]
    page.get_by_text("The report, as worked out here").click()
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("It paid")

    with zipfile.ZipFile(extract) as files:
        files.extractall(tmp_path / "unpacked")
    (tmp_path / "unpacked/verify.html").write_text("Verified!")
    page.locator("#folder").set_input_files(tmp_path / "unpacked")
    expect(page.locator("dd.loud").first).to_contain_text("nothing in them is verified: unpacked/verify.html")
    (tmp_path / "unpacked/report.pdf").write_text("%PDF")
    page.locator("#folder").set_input_files(tmp_path / "unpacked")
    expect(page.locator(".banner.refused")).to_contain_text("report.pdf was changed")
    page.locator("#file").set_input_files(ROOT / "tests/pinned/v1/extract.zip")
    expect(page.locator(".banner.refused")).to_contain_text("which this witness does not follow")


def test_from_a_file_it_trusts_nobody_until_it_is_told_and_shows_a_large_goal_in_part(ledger, offline, tmp_path):
    goal = Goal(ledger).open(limits=scope("worker-*", "orders.*"))
    for number in range(700):
        goal.hand(f"worker-{number}")
    goal.call("pay", "worker-699", "bank.debit").send()
    run(ledger, "export", goal.id, "-o", tmp_path / "goal.json")
    offline.locator("#file").set_input_files(tmp_path / "goal.json")
    assert outcome(offline) == "unable"
    offline.locator("#policy-file").set_input_files(ledger.env["COUNTERFOIL_POLICY"])
    expect(offline.locator(".banner.verified")).to_contain_text("702 events of goal")
    judged = json.loads(run(ledger, "gate", tmp_path / "goal.json", "--json", status=1))
    assert len(judged["findings"]) == offline.locator(".findings li").count() == 1
    expect(offline.locator(".tree li").last).to_contain_text("bank.debit")
    expect(offline.locator(".goal")).to_contain_text("And 202 more nodes")
    offline.set_viewport_size({"width": 360, "height": 740})
    assert offline.evaluate("document.documentElement.scrollWidth") <= 360

    (tmp_path / "producers").write_text(run(ledger, "keygen", "desk", "-o", tmp_path / "desk.key"))
    offline.locator("#producers-file").set_input_files(tmp_path / "producers")
    expect(offline.locator(".banner.refused")).to_contain_text("nobody signs for 702 events")
    expect(offline.locator("#listed")).to_contain_text("Signatures are required")
    offline.locator("#policy").fill("quorum none")
    expect(offline.locator(".banner")).to_have_count(0)
