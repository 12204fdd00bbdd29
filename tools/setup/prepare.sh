#!/usr/bin/env bash
# Gives the build what it lacks: a C++ compiler, libclang and, where conda-forge is within reach, a prebuilt RocksDB.
# It says what it will install before it does, and is silent when there is nothing to do.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The version that the rocksdb crate bundles. Its bindings are generated from the bundled headers, so the two must match.
rocksdb_version=11.8.1
prefix=$PWD/.deps/rocksdb-$rocksdb_version

have() { command -v "$1" >/dev/null 2>&1; }

have_libclang() {
  local pattern
  for pattern in "${LIBCLANG_PATH:-/nonexistent}/libclang*" '/usr/lib/llvm*/lib/libclang.so*' \
    '/usr/lib*/libclang.so*' '/usr/local/lib/libclang.so*'; do
    if compgen -G "$pattern" >/dev/null; then return 0; fi
  done
  # Apple's command line tools include it.
  [ "$(uname)" = Darwin ] && xcode-select -p >/dev/null 2>&1
}

as_root() {
  echo "+ $*" >&2
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

if ! have cargo; then
  echo "Counterfoil needs Rust 1.95 or later: see https://rustup.rs" >&2
  exit 2
fi

if ! have_libclang || ! have c++; then
  echo "The RocksDB bindings need libclang and a C++ compiler. Installing them with the system's package manager." >&2
  if have apt-get; then
    as_root apt-get update -qq
    as_root apt-get install -y -qq --no-install-recommends libclang-dev g++
  elif have dnf; then
    as_root dnf install -y clang-devel gcc-c++
  elif have pacman; then
    as_root pacman -S --needed --noconfirm clang gcc
  elif have zypper; then
    as_root zypper install -y clang-devel gcc-c++
  else
    echo "No package manager that this script knows was found. Install libclang and a C++ compiler" >&2
    echo "(on macOS: xcode-select --install), set LIBCLANG_PATH if it lies in an unusual place, and run make again." >&2
    exit 2
  fi
fi

have_prebuilt() { compgen -G "$prefix/lib/librocksdb.*" >/dev/null; }

if ! have_prebuilt; then
  for conda in micromamba mamba conda; do
    have "$conda" || continue
    echo "Installing conda-forge's prebuilt RocksDB $rocksdb_version into .deps with $conda." >&2
    "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "rocksdb=$rocksdb_version=*default" >&2 ||
      echo "That did not work." >&2
    break
  done
fi

if have_prebuilt; then
  cat >.cargo/local.toml <<TOML
[env]
ROCKSDB_LIB_DIR = '$prefix/lib'

[build]
rustflags = ['-Clink-arg=-Wl,-rpath,$prefix/lib']
TOML
else
  rm -f .cargo/local.toml
  if ! compgen -G "${CARGO_TARGET_DIR:-target}/*/build/librocksdb-sys-*/out/librocksdb.a" >/dev/null; then
    echo "RocksDB will be built from source: about 25 minutes on two cores, once for each build profile." >&2
    echo "With micromamba or conda on the PATH, a prebuilt one installs in seconds instead." >&2
  fi
fi
