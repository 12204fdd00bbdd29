#!/usr/bin/env bash
# Prints the folder with torchwood's litewitness and witnessctl. If they are not on the PATH, it unpacks Debian's package
# into .deps. Only Debian's newer releases have that, so it is fetched with package lists of its own, and the system is not changed.
set -euo pipefail
cd "$(dirname "$0")/../.."

if found=$(command -v litewitness); then
  dirname "$found"
  exit
fi
prefix=$PWD/.deps/torchwood
if [ ! -x "$prefix/usr/bin/litewitness" ]; then
  # shellcheck disable=SC2016 # apt fills in this field.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p) || true
  if [ -z "$mirror" ]; then
    echo "This needs litewitness and witnessctl on the PATH, or else Debian to fetch them." >&2
    exit 2
  fi
  echo "Unpacking Debian's torchwood into .deps." >&2
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  chmod 755 .
  mkdir -p lists/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror forky main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
  "${apt[@]}" update >&2
  "${apt[@]}" download torchwood >&2
  mkdir -p "$prefix"
  dpkg-deb --extract torchwood_*.deb "$prefix"
fi
echo "$prefix/usr/bin"
