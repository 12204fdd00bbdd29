#!/usr/bin/env bash
# Prints the folder with MCP's TypeScript SDK, which it installs from npm into .deps if need be.
set -euo pipefail
cd "$(dirname "$0")/../.."

source=tests/proxies/typescript
prefix=$PWD/.deps/mcp-typescript

if ! cmp -s $source/package-lock.json "$prefix/installed.json"; then
  if ! command -v npm >/dev/null; then
    echo "This needs Node 20 or later and npm, to install MCP's TypeScript SDK." >&2
    exit 2
  fi
  echo "Installing MCP's TypeScript SDK into .deps." >&2
  mkdir -p "$prefix"
  cp $source/package.json $source/package-lock.json "$prefix"
  npm ci --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel error >&2
  cp $source/package-lock.json "$prefix/installed.json"
fi
echo "$prefix"
