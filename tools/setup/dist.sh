#!/usr/bin/env bash
# Packs the three programs and the verifier's page into target/dist. They have RocksDB and the C++ library inside, and need only glibc.
set -euo pipefail
cd "$(dirname "$0")/../.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
name=counterfoil-$(${CARGO:-cargo} pkgid counterfoil | sed 's/.*[@#]//')-$(uname -m)-linux
bash tools/setup/release.sh

stage=$target/dist/$name
rm -rf "$stage"
mkdir -p "$stage/bin"
for program in counterfoil counterfoil-ledger counterfoil-witness; do
  strip -o "$stage/bin/$program" "$target/dist/build/release/$program"
  if readelf -d "$stage/bin/$program" | grep -E 'R(UN)?PATH|rocksdb|stdc\+\+' ||
    grep -qF -e "$PWD/" -e "$target/" -e "${CARGO_HOME:-$HOME/.cargo}/" "$stage/bin/$program"; then
    echo "$program depends on this machine, or names one of its folders." >&2
    exit 1
  fi
done
cp -r README.md LICENSE docs deploy examples "$target/share" "$stage"
tar -czf "$stage.tar.gz" --owner=0 --group=0 -C "$target/dist" "$name"
rm -r "$stage"
echo "$stage.tar.gz"
