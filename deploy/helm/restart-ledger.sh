#!/usr/bin/env bash
# Usage: restart-ledger.sh RELEASE [KUBECTL_OPTION...]
# Restarts the ledgers of a Helm release one at a time: the standbys first, since a ledger of an earlier version may be
# unable to follow a newer leader. It stops at the first pod that does not come back up to date with the bucket, for
# which a pod has FOLLOW_SECONDS (120) once it is Ready. It needs kubectl 1.31 or later, and the right to use pods/exec.
set -euo pipefail

release=${1:?give the name of the Helm release}
options=("${@:2}")
patience=${FOLLOW_SECONDS:-120}
kube() { kubectl "$1" ${options[@]+"${options[@]}"} "${@:2}"; }

outcome='Nothing has been restarted.'
stop() {
  printf '%s\n' "$@" "$outcome" >&2
  exit 1
}
[[ $patience =~ ^(0|[1-9][0-9]*)$ ]] || stop "FOLLOW_SECONDS must be a whole number, and is $patience."

# Sets `answer` to what a pod's /readyz says, and `state` to leader, standby or unwell.
# Every standby is Ready and answers 503, so only the reason tells a good one from one without its bucket. The metrics
# and `counterfoil status` need a token, and `kubectl get --raw` drops the reason. So the pod asks itself, with the
# openssl that the image has for ca-certificates.
ask() {
  local request='printf "GET /readyz HTTP/1.0\r\n\r\n" | timeout 10 openssl s_client -quiet -connect localhost:7420 2>&1'
  answer=$(kube exec "$1" -- sh -c "$request" 2>&1 | tr -d '\r') || true
  if [[ $answer == *$'\n\n'* ]]; then
    answer=${answer#*$'\n\n'}
    answer=${answer%%$'\n'*}
  fi
  case $answer in
    ok) state=leader ;;
    # A standby that is behind, halted or has any fault gives that as its reason instead.
    'this ledger is a standby'*) state=standby ;;
    *) state=unwell answer=${answer:-no answer} ;;
  esac
}

# Waits until a pod leads or is an up-to-date standby.
require_well() {
  local deadline=$((SECONDS + patience))
  while ask "$1" && [ "$state" = unwell ]; do
    if ((SECONDS >= deadline)); then
      stop "$1 has not shown within $patience s that it reaches the bucket and is up to date:" "  $answer" \
        "Read its log with \`kubectl logs\`, correct the values or the Secret, and run this script again."
    fi
    sleep 1
  done
}

restart() {
  kube delete pod "$1" || stop "$1 cannot be deleted."
  if ! kube wait "pod/$1" --for create --timeout 5m || ! kube wait "pod/$1" --for condition=Ready --timeout 1h; then
    stop "$1 has not come back. \`kubectl describe pod\` and \`kubectl logs\` say why."
  fi
  require_well "$1"
  echo "$1 is up to date, as a $state."
}

selector=app.kubernetes.io/instance=$release,app.kubernetes.io/component=ledger
pods=$(kube get pods --selector "$selector" --output 'jsonpath={.items[*].metadata.name}')
[ -n "$pods" ] || stop "The release $release has no ledger pods in this namespace."

unwell='' standbys='' leader='' answers=()
for pod in $pods; do
  ask "$pod"
  answers+=("  $pod: $answer")
  case $state in
    leader) leader+=" $pod" ;;
    standby) standbys+=" $pod" ;;
    unwell) unwell+=" $pod" ;;
  esac
done
[ -n "$leader" ] || stop "No pod of $release passes /readyz, or you may not use pods/exec:" "${answers[@]}"

# Those that are unwell go first, so that a second run with the same mistake does not cost another standby.
outcome="The leader$leader has not been restarted."
for pod in $unwell $standbys; do
  restart "$pod"
done
# A standby may have failed while the later ones restarted.
for pod in $unwell $standbys; do
  require_well "$pod"
done

outcome='The restart has reached the leader, so check that a pod leads now.'
for pod in $leader; do
  restart "$pod"
done
