"""Times the verifier in Chromium, from choosing a file until the answer shows: verifier.py PAGE POLICY FILE..."""

import sys
import time
from pathlib import Path

from console.browser import launch
from playwright.sync_api import Browser, sync_playwright

RUNS = 3


def seconds(browser: Browser, verifier: Path, policy: Path, file: Path) -> float:
    page = browser.new_page(offline=True)
    page.goto(verifier.resolve().as_uri())
    page.fill("#policy", policy.read_text())
    started = time.monotonic()
    page.set_input_files("#file", file)
    outcome = page.get_attribute("#result[data-outcome]", "data-outcome", timeout=120_000)
    taken = time.monotonic() - started
    if outcome != "verified":
        sys.exit(f"{file}: {page.inner_text('#result')}")
    page.close()
    return taken


def main() -> None:
    verifier, policy, *files = map(Path, sys.argv[1:])
    with sync_playwright() as playwright:
        browser = launch(playwright)
        for file in files:
            times = sorted(seconds(browser, verifier, policy, file) for _ in range(RUNS))
            print(f"{file.name}, {file.stat().st_size / 1e6:.0f} MB:", ", ".join(f"{it:.1f} s" for it in times))


if __name__ == "__main__":
    main()
