import pytest
from playwright.sync_api import expect, sync_playwright

from services import LIMIT

from .browser import launch
from .secured import Secured

expect.set_options(timeout=LIMIT * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser):
    """Opens a page in a browser of its own. No page may break its content security policy, or raise an error."""
    contexts, faults = [], []

    def visit(url, **options):
        contexts.append(context := browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options))
        context.set_default_timeout(LIMIT * 1000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: faults.append(said.text) if "Content Security Policy" in said.text else None)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with Secured(tmp_path_factory.mktemp("secured")) as ledger:
        yield ledger
