#!/usr/bin/env bash
# Keeps a virtual environment up to date, with the test requirements and the client as it is installed from its source.
# That is .deps/python, or with the argument `hooks` .deps/hooks, which has the frameworks.
# It is silent when there is nothing to do. PYTHON names the interpreter from which it is first made.
set -euo pipefail
cd "$(dirname "$0")/../.."

name=${1:-python}
venv=.deps/$name
client=tools/python
python=${PYTHON:-python3}
case $name in
python) listed=$client/tests/requirements.txt ;;
hooks) listed=tests/hooks/requirements.txt ;;
*) echo "There is no environment named $name." >&2 && exit 2 ;;
esac

digest() { cksum "$@" | sort | cksum; }
is_current() { [ -f "$venv/$1.stamp" ] && [ "$(cat "$venv/$1.stamp")" = "$2" ]; }
pip_install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2; }
install() {
  if [ "$name" = hooks ]; then
    # The frameworks are over a hundred packages, for which pip needs minutes. uv reads none of pip's settings.
    UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-true} "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" \
      ${PIP_INDEX_URL:+--default-index "$PIP_INDEX_URL"} "$@" >&2
  else
    pip_install "$@"
  fi
}

requirements="$PWD $(digest "$listed")"
if ! is_current requirements "$requirements" || [ ! -x "$venv/bin/python" ]; then
  if ! "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "The Python client's tests need Python 3.10 or later with its venv module (on Debian: python3-venv)." >&2
    exit 2
  fi
  echo "Installing the Python test requirements into $venv." >&2
  "$python" -m venv --clear "$venv"
  [ "$name" != hooks ] || pip_install uv==0.14.0
  install --requirement "$listed"
  echo "$requirements" >"$venv/requirements.stamp"
fi

sources=$(digest $client/pyproject.toml $client/hatch_build.py $client/src/counterfoil/{,_[a-z]*/,frameworks/}*.py proto/counterfoil/*/*/*.proto)
# The build leaves the generated code beside the source, where mypy needs it.
if ! is_current client "$sources" || [ ! -d $client/src/counterfoil/event ]; then
  echo "Building the Python client into $venv." >&2
  install --force-reinstall --no-deps ./$client
  echo "$sources" >"$venv/client.stamp"
fi
