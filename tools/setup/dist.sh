#!/usr/bin/env bash
# Packs the three programs into target/dist. They have RocksDB and the C++ library inside, and need only glibc.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo=${CARGO:-cargo}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
version_of() { $cargo pkgid "$1" | sed 's/.*[@#]//'; }
name=counterfoil-$(version_of counterfoil)-$(uname -m)-linux
rocksdb=$PWD/.deps/rocksdb-static-$(version_of librocksdb-sys | sed 's/.*+//')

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
CARGO_ENCODED_RUSTFLAGS=$flags CFLAGS=$cflags ROCKSDB_LIB_DIR=$rocksdb ROCKSDB_STATIC=1 CARGO_PROFILE_RELEASE_STRIP=symbols \
  $cargo build --locked --release --target-dir "$target/dist/build" -p counterfoil -p counterfoil-ledger -p counterfoil-witness

stage=$target/dist/$name
rm -rf "$stage"
mkdir -p "$stage/bin"
for program in counterfoil counterfoil-ledger counterfoil-witness; do
  cp "$target/dist/build/release/$program" "$stage/bin"
  if readelf -d "$stage/bin/$program" | grep -E 'R(UN)?PATH|rocksdb|stdc\+\+' ||
    grep -qF -e "$PWD/" -e "$target/" -e "${CARGO_HOME:-$HOME/.cargo}/" "$stage/bin/$program"; then
    echo "$program depends on this machine, or names one of its folders." >&2
    exit 1
  fi
done
cp -r README.md LICENSE docs deploy examples "$stage"
tar -czf "$stage.tar.gz" --owner=0 --group=0 -C "$target/dist" "$name"
rm -r "$stage"
echo "$stage.tar.gz"
