#!/usr/bin/env bash
# Packs the release build and the verifier's page into target/dist: as an archive, and as a wheel together with the Python client.
# It also packs each client alone.
set -euo pipefail
cd "$(dirname "$0")/../.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
dist=$target/dist
name=counterfoil-$(${CARGO:-cargo} pkgid counterfoil | sed 's/.*[@#]//')-$(uname -m)-linux
stage=$dist/$name
rm -rf "$dist"
mkdir -p "$stage/bin"

for program in counterfoil counterfoil-ledger counterfoil-witness; do
  strip -o "$stage/bin/$program" "$target/release/$program"
  if readelf -d "$stage/bin/$program" | grep -E 'R(UN)?PATH|NEEDED' | grep -Ev '\[(lib(c|m|dl|rt|pthread|gcc_s)\.|ld-linux)' ||
    grep -qF -e "$PWD/" -e "$target/" -e "${CARGO_HOME:-$HOME/.cargo}/" "$stage/bin/$program"; then
    echo "$program depends on this machine, or names one of its folders." >&2
    exit 1
  fi
done
cp -r README.md CHANGELOG.md LICENSE docs deploy examples "$target/share" "$stage"
# With the Python client's source, the README's commands work in the archive as they do in a checkout.
tar -c --exclude=__pycache__ proto/counterfoil tools/python/{LICENSE,hatch_build.py,pyproject.toml,src} | tar -x -C "$stage"
tar -czf "$stage.tar.gz" --owner=0 --group=0 -C "$dist" "$name"

wheel() { "${PYTHON:-python3}" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$dist" ./tools/python; }
glibc=$(objdump -T "$stage"/bin/* | grep -oP 'GLIBC_\K2\.[0-9]+' | sort -V | tail -n 1)
COUNTERFOIL_WHEEL_PREFIX=$stage COUNTERFOIL_WHEEL_PLATFORM=manylinux_${glibc/./_}_$(uname -m) wheel
wheel

bash tools/typescript/prepare.sh tools
(cd tools/typescript && npm pack --loglevel warn --pack-destination "$dist" >/dev/null)

rm -r "$stage"
(cd "$dist" && sha256sum -- * | tee "$target/SHA256SUMS" && mv "$target/SHA256SUMS" .)
