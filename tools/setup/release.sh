#!/usr/bin/env bash
# Usage: release.sh PROGRAM...
# Builds programs into target/release, with RocksDB and the C++ library inside, so that they need only glibc.
# Installing, packing and the benchmarks all use this one build.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo=${CARGO:-cargo}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
prebuilt=$PWD/.deps/rocksdb-$($cargo pkgid librocksdb-sys | sed 's/.*+//')/lib/librocksdb.a
static=$PWD/.deps/static
conda=$(command -v micromamba mamba conda | head -1) || true

# The linker looks in $static/link first, and so never finds a shared library of the same name.
flags=("-Lnative=$static/link")
if [ -f "$prebuilt" ] && [ ! -d "$static/conda-meta" ] && [ -n "$conda" ]; then
  echo "Installing conda-forge's static builds of the libraries that RocksDB uses into .deps." >&2
  rm -rf "$static"
  "$conda" create -y -q -p "$static" --no-deps --override-channels -c conda-forge \
    lz4-c-static snappy=1.1.7 zstd-static zlib "libstdcxx-devel_linux-$(uname -m | sed s/x86_64/64/)" >&2
fi
mkdir -p "$static/link"
if [ -f "$prebuilt" ] && [ -d "$static/conda-meta" ]; then
  # The prebuilt RocksDB refers to four compression libraries, which no store uses. Later Snappy packages have no static library.
  ln -sf "$prebuilt" "$static"/lib/libsnappy.a "$static"/lib/gcc/*/*/libstdc++.a "$static/link"
  export {ROCKSDB,SNAPPY}_LIB_DIR="$static/link" {ROCKSDB,SNAPPY}_STATIC=1
  features=rocksdb/snappy
  flags+=(-Clink-arg="$static"/lib/lib{lz4,zstd,z}.a)
else
  ln -sf "$(c++ -print-file-name=libstdc++.a)" "$static/link"
  export ROCKSDB_COMPILE=1
  features=''
fi

# Panic messages name source files, which must not give away the folders of this machine.
for mapping in "$PWD=counterfoil" "$target=target" "${CARGO_HOME:-$HOME/.cargo}=cargo" "$(rustc --print sysroot)=rust"; do
  flags+=("--remap-path-prefix=$mapping")
  export CFLAGS+=" -ffile-prefix-map=$mapping" CXXFLAGS+=" -ffile-prefix-map=$mapping"
done

# These flags replace those of .cargo/local.toml, which point the programs at .deps.
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\037' && echo "${flags[*]}") \
  $cargo build --locked --release --workspace --features "$features" "${@/#/--bin=}"
