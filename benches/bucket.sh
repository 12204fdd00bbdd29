#!/usr/bin/env bash
# Measures the ledger with a MinIO on 127.0.0.1 beside the ledger alone. The arguments are counterfoil-load and a scratch folder.
set -euo pipefail
load=$1
data=$(mktemp -d "$2/minio-XXXXXX")
minio=$(bash "$(dirname "$0")/../tools/setup/tool.sh" minio minio-server)
address=127.0.0.1:${MINIO_PORT:-7429}

export AWS_ENDPOINT=http://$address AWS_ALLOW_HTTP=true AWS_ACCESS_KEY_ID=load AWS_SECRET_ACCESS_KEY=$RANDOM-only-for-this-run
mkdir "$data/load"
HOME=$data MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CI_CD=on MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY \
  "$minio" server "$data" --quiet --address "$address" >/dev/null &
server=$!
trap 'kill $server; wait $server; rm -rf "$data"' EXIT
curl --silent --fail --noproxy '*' --retry 30 --retry-delay 1 --retry-all-errors "$AWS_ENDPOINT/minio/health/cluster"

for _ in 1 2 3; do
  "$load" --dir "$2" --json
  "$load" --dir "$2" --json --bucket s3://load
  "$load" takeover --dir "$2" --json --bucket s3://load
done
for _ in 1 2 3 4 5; do
  "$load" cache --dir "$2" --json --bucket s3://load
  "$load" distance --dir "$2" --json --bucket s3://load
done
"$load" latency --dir "$2" --json --rate 20000 --bucket s3://load
