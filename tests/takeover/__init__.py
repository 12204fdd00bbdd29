"""The whole product across a takeover, on MinIO. `make test-bucket` runs it."""
