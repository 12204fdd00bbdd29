#!/usr/bin/env bash
# Prints the path of a MinIO server: that in MINIO, or else conda-forge's, which it installs into .deps if need be.
set -euo pipefail
cd "$(dirname "$0")/../.."

minio=${MINIO:-$PWD/.deps/minio/bin/minio}
if [ -z "${MINIO:-}" ] && [ ! -x "$minio" ]; then
  conda=$(command -v micromamba mamba conda | head -1) || true
  if [ -z "$conda" ]; then
    echo "This needs MinIO. Name its server in MINIO, or put micromamba or conda on the PATH." >&2
    exit 2
  fi
  echo "Installing conda-forge's minio-server into .deps." >&2
  "$conda" create -y -q -p "$PWD/.deps/minio" --override-channels -c conda-forge minio-server >&2
fi
echo "$minio"
