#!/usr/bin/env bash
# Builds target/share/counterfoil/verify.html: one page with the verifier inside it, as WebAssembly.
set -euo pipefail
cd "$(dirname "$0")/../.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
wasm=wasm32-unknown-unknown
cargo=${CARGO:-cargo}
page=tools/verifier/page

if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$wasm" ]; then
  toolchain=$PWD/.deps/rust-wasm
  if [ ! -x "$toolchain/bin/cargo" ] && ! rustup target add $wasm 2>/dev/null; then
    conda=$(command -v micromamba mamba conda | head -1) || true
    if [ -z "$conda" ]; then
      echo "This needs Rust's target $wasm. Add it with rustup, or put micromamba or conda on the PATH to install it." >&2
      exit 2
    fi
    echo "Installing conda-forge's Rust with the target $wasm into .deps." >&2
    "$conda" create -y -q -p "$toolchain" --override-channels -c conda-forge rust=1.96.0 "rust-std-$wasm=1.96.0" >&2
  fi
  if [ -x "$toolchain/bin/cargo" ]; then
    cargo=$toolchain/bin/cargo
    export PATH=$toolchain/bin:$PATH
  fi
fi

# These flags replace those of .cargo/local.toml, which are for RocksDB. SIMD makes SHA-256 faster, and panic messages name source files.
flags=-Ctarget-feature=+simd128$'\037'--remap-path-prefix=$PWD=counterfoil
for mapping in "$target=target" "${CARGO_HOME:-$HOME/.cargo}=cargo" "$(rustc --print sysroot)=rust"; do
  flags+=$'\037'--remap-path-prefix=$mapping
done
CARGO_ENCODED_RUSTFLAGS=$flags CARGO_TARGET_DIR=$target/wasm "$cargo" build --locked --profile verifier --target $wasm -p counterfoil-verifier

mkdir -p "$target/share/counterfoil"
gzip -9n <"$target/wasm/$wasm/verifier/counterfoil_verifier.wasm" | base64 >"$target/wasm/program"
# The page may run only the script with this hash. That starts on a new line.
hash=$( (echo; cat $page/verify.js) | openssl dgst -sha256 -binary | base64)
sed -e "s|@HASH@|$hash|" -e "/^@STYLE@\$/{r $page/verify.css" -e 'd}' -e "/^@WORKER@\$/{r $page/worker.js" -e 'd}' \
  -e "/^@PROGRAM@\$/{r $target/wasm/program" -e 'd}' -e "/^@SCRIPT@\$/{r $page/verify.js" -e 'd}' \
  $page/verify.html >"$target/wasm/verify.html"
mv "$target/wasm/verify.html" "$target/share/counterfoil"
echo "$target/share/counterfoil/verify.html"
