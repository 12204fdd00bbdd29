#!/usr/bin/env bash
# Usage: restart-ledger.sh RELEASE [KUBECTL_OPTION...]
# Restarts the ledgers of a Helm release one at a time: the standbys first, since a ledger of an earlier version may be
# unable to follow a newer leader. It stops at the first pod that does not come back. It needs kubectl 1.31 or later.
set -euo pipefail

release=${1:?give the name of the Helm release}
options=("${@:2}")
kube() { kubectl "$1" ${options[@]+"${options[@]}"} "${@:2}"; }

selector=app.kubernetes.io/instance=$release,app.kubernetes.io/component=ledger
pods=$(kube get pods --selector "$selector" --output 'jsonpath={.items[*].metadata.name}')
namespace=$(kube get pods --selector "$selector" --output 'jsonpath={.items[0].metadata.namespace}')

standbys='' leader=''
for pod in $pods; do
  if kube get --raw "/api/v1/namespaces/$namespace/pods/https:$pod:7420/proxy/readyz" >/dev/null 2>&1; then
    leader+=" $pod"
  else
    standbys+=" $pod"
  fi
done
if [ -z "$leader" ]; then
  echo "No pod of $release passes /readyz, or you may not use pods/proxy. Nothing has been restarted." >&2
  exit 1
fi

for pod in $standbys $leader; do
  kube delete pod "$pod"
  kube wait "pod/$pod" --for create --timeout 5m
  kube wait "pod/$pod" --for condition=Ready --timeout 1h
done
