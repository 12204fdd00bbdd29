#!/usr/bin/env bash
# Usage: release.sh COMMIT
# Sets up an earlier release from git history in .deps/releases, and prints its folder. The folder has the release's
# source, its Python client and test requirements in .deps/python, and its three programs in target/debug.
# RELEASE_BIN names a folder with that release's programs, so that they need not be built.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=${1:?usage: release.sh COMMIT}
folder=$PWD/.deps/releases/$commit

if [ ! -d "$folder" ]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "This checkout lacks the commit $commit. If it is a shallow clone, run: git fetch --unshallow" >&2
    exit 2
  fi
  rm -rf "$folder.partial"
  mkdir -p "$folder.partial"
  git archive "$commit" | tar -x -C "$folder.partial"
  mv "$folder.partial" "$folder"
fi

cd "$folder"
bash tools/setup/python.sh
if [ -z "${RELEASE_BIN:-}" ]; then
  bash tools/setup/prepare.sh
  "${CARGO:-cargo}" build --locked --workspace --target-dir target \
    --bin counterfoil --bin counterfoil-ledger --bin counterfoil-witness
fi
echo "$folder"
