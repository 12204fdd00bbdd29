"""The Helm charts and the dashboard, with no cluster. `make test-kubernetes` runs it."""
