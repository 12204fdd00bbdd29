"""Upgrading from the previous release, with that release's real programs and client. `make test-upgrade` runs it."""
