#!/usr/bin/env bash
# Installs the client from its sdist beside the oldest dependencies that it accepts, and runs its tests there.
# The argument is the folder with the programs. PYTHON names the interpreter, which must be older than 3.13.
set -euo pipefail
programs=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch"
install() { "$scratch/bin/pip" install --quiet --disable-pip-version-check "$@"; }
install build --requirement <(grep -E '^(pytest|gunicorn)' tests/requirements.txt)
"$scratch/bin/python" -m build --sdist --outdir "$scratch/dist" . >/dev/null
install "$scratch"/dist/*.tar.gz cryptography==42.0.0 protobuf==5.27.2 opentelemetry-api==1.25.0 opentelemetry-sdk==1.25.0
# These two test the ledger and the command line, whatever the client.
COUNTERFOIL_BIN=$programs "$scratch/bin/pytest" --quiet --numprocesses 3 tests --ignore tests/test_tables.py --ignore tests/test_webhooks.py
