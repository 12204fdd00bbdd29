"""Short ways to find things on a page."""

import re


def row(page, name):
    """The tree's rows for this agent or tool."""
    return page.locator("li.row").filter(has=page.locator(".pick bdi", has_text=re.compile(f"^{re.escape(name)}$")))


def choose(page, name):
    """Clicks its first row, and gives the panel."""
    row(page, name).first.locator(".pick").click()
    panel = page.get_by_role("complementary").filter(has=page.get_by_role("heading", name=name, level=2))
    panel.wait_for()
    return panel


def refreshes(page, times=2):
    """Waits until the page has fetched itself so often."""
    for _ in range(times):
        with page.expect_request_finished(lambda request: request.resource_type == "xhr"):
            pass


def download(page, clicked, folder):
    with page.expect_download() as started:
        clicked.click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path
