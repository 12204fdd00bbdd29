#!/usr/bin/env bash
# Keeps .deps/typescript up to date: the tests' packages, and the client as npm installs it from its packed archive.
# With the argument `tools`, it installs only what builds and lints the client. It is silent when there is nothing to do.
set -euo pipefail
cd "$(dirname "$0")"
target=../../.deps/typescript

digest() { cksum "$@" | sort | cksum; }
is_current() { [ -f "$1" ] && [ "$(cat "$1")" = "$2" ]; }
quietly() { npm "$@" --loglevel error --no-audit --no-fund >/dev/null; }

# Installs what the lock file in a folder lists.
install_locked() {
  local locked
  locked=$(digest <"$1/package-lock.json")
  is_current "$1/node_modules/.locked.stamp" "$locked" && return
  echo "Installing $2." >&2
  (cd "$1" && quietly ci --ignore-scripts)
  echo "$locked" >"$1/node_modules/.locked.stamp"
}

if ! node -e 'process.exit(Number(parseInt(process.versions.node) < 20))' 2>/dev/null; then
  echo "The TypeScript client needs Node 20 or later, with npm." >&2
  exit 2
fi
install_locked . "the tools that build the TypeScript client"
[ "${1-}" != tools ] || exit 0

mkdir -p $target
cp test/package.json test/package-lock.json $target
install_locked $target "the packages of the TypeScript tests into .deps/typescript"

mapfile -t files < <(find src ../../proto/counterfoil -type f -not -path 'src/generated/*')
sources=$(digest package.json package-lock.json tsconfig.json buf.gen.yaml README.md "${files[@]}")
if ! is_current $target/node_modules/.client.stamp "$sources"; then
  echo "Building the TypeScript client into .deps/typescript." >&2
  rm -rf $target/counterfoil-*.tgz $target/node_modules/counterfoil
  npm pack --loglevel warn --pack-destination $target >&2
  (cd $target && quietly install --no-save --ignore-scripts --prefer-offline ./counterfoil-*.tgz)
  echo "$sources" >$target/node_modules/.client.stamp
fi
