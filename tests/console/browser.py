"""Starting the system's Chromium. COUNTERFOIL_CHROMIUM names another."""

import os
import shutil

# It has nothing to fetch but the ledger's pages.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]


def launch(playwright):
    found = os.environ.get("COUNTERFOIL_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "install Chromium, or name it in COUNTERFOIL_CHROMIUM"
    return playwright.chromium.launch(executable_path=found, args=[*QUIET, "--disable-gpu", "--disable-quic"])
