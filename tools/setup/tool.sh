#!/usr/bin/env bash
# Usage: tool.sh PROGRAM PACKAGE
# Prints the path of a program: that on the PATH, or else conda-forge's, which it installs into .deps if need be.
set -euo pipefail
cd "$(dirname "$0")/../.."

command -v "$1" && exit
if [ ! -x ".deps/$1/bin/$1" ]; then
  conda=$(command -v micromamba mamba conda | head -1) || true
  if [ -z "$conda" ]; then
    echo "This needs $1. Put it on the PATH, or else micromamba or conda to install it." >&2
    exit 2
  fi
  echo "Installing conda-forge's $2 into .deps." >&2
  "$conda" create -y -q -p "$PWD/.deps/$1" --override-channels -c conda-forge "$2" >&2
fi
echo "$PWD/.deps/$1/bin/$1"
