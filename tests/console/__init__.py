"""The console in headless Chromium. The ledger comes from the plugin `services` in tools/python/tests."""
