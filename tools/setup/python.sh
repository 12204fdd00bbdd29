#!/usr/bin/env bash
# Keeps .deps/python up to date: a virtual environment with the test requirements and the client as pip installs it.
# It is silent when there is nothing to do. PYTHON names the interpreter from which it is first made.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=.deps/python
client=tools/python
python=${PYTHON:-python3}

digest() { cksum "$@" | sort | cksum; }
is_current() { [ -f "$venv/$1.stamp" ] && [ "$(cat "$venv/$1.stamp")" = "$2" ]; }
install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2; }

requirements="$PWD $(digest $client/tests/requirements.txt)"
if ! is_current requirements "$requirements" || [ ! -x $venv/bin/python ]; then
  if ! "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "The Python client's tests need Python 3.10 or later with its venv module (on Debian: python3-venv)." >&2
    exit 2
  fi
  echo "Installing the Python test requirements into $venv." >&2
  "$python" -m venv --clear $venv
  install --requirement $client/tests/requirements.txt
  echo "$requirements" >$venv/requirements.stamp
fi

sources=$(digest $client/pyproject.toml $client/hatch_build.py $client/src/counterfoil/{,_[a-z]*/}*.py proto/counterfoil/*/*/*.proto)
# The build leaves the generated code beside the source, where mypy needs it.
if ! is_current client "$sources" || [ ! -d $client/src/counterfoil/event ]; then
  echo "Building the Python client into $venv." >&2
  install --force-reinstall --no-deps ./$client
  echo "$sources" >$venv/client.stamp
fi
