#!/usr/bin/env bash
# Builds the programs into target/dist/build/release, with RocksDB and the C++ library inside.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo=${CARGO:-cargo}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
rocksdb=$PWD/.deps/rocksdb-static-$($cargo pkgid librocksdb-sys | sed 's/.*+//')

# RocksDB takes its fast CRC32C from these. Every x86-64 server since 2010 has them.
case $(uname -m) in
  x86_64) cpu='-Ctarget-cpu=x86-64-v2 -Ctarget-feature=+pclmulqdq' ;;
  aarch64) cpu='-Ctarget-feature=+crc,+aes' ;;
  *) cpu='' ;;
esac

# It is built apart and kept, since cargo would build it again whenever a crate of its build script changes.
if [ ! -f "$rocksdb/librocksdb.a" ]; then
  echo "Building RocksDB from source into .deps, once: about 25 minutes on two cores." >&2
  ROCKSDB_COMPILE=1 RUSTFLAGS=$cpu CARGO_TARGET_DIR=$rocksdb/build $cargo build --locked --release -p librocksdb-sys
  mv "$rocksdb"/build/release/build/librocksdb-sys-*/out/librocksdb.a "$rocksdb"
  rm -rf "$rocksdb/build"
fi
# The linker looks here first, and so never finds the shared one.
ln -sf "$(c++ -print-file-name=libstdc++.a)" "$rocksdb"

# These flags replace those of .cargo/local.toml, which point into .deps. Panic messages name source files.
flags=$(printf '%s' "$cpu" | tr ' ' '\037')
cflags=''
for mapping in "$PWD=counterfoil" "$target=target" "${CARGO_HOME:-$HOME/.cargo}=cargo" "$(rustc --print sysroot)=rust"; do
  flags+=${flags:+$'\037'}--remap-path-prefix=$mapping
  cflags+=" -ffile-prefix-map=$mapping"
done
CARGO_ENCODED_RUSTFLAGS=$flags CFLAGS=$cflags ROCKSDB_LIB_DIR=$rocksdb ROCKSDB_STATIC=1 CARGO_TARGET_DIR=$target/dist/build \
  $cargo build --locked --release -p counterfoil -p counterfoil-ledger -p counterfoil-witness
