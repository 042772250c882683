#!/usr/bin/env bash
# Applies a kOps manifest from a pipeline, if the live cluster says that it is a safe step.
#
#   roll-out.sh FILE [FLAG FOR kops rolling-update]...
#
# It replaces only the instances that run an API server, a group at a time, and stops at the
# first check that fails. It can be run again. UPDATE_FLAGS are passed to `kops update`.
set -euo pipefail
: "${KOPS_CLUSTER_NAME:?}" "${KOPS_STATE_STORE:?}"
file=${1:?usage: roll-out.sh FILE [FLAG]...}
shift

issuer-migrate guard -f "$file"
kops replace -f "$file"
# shellcheck disable=SC2086 # several flags
kops update cluster --yes --create-kube-config=false ${UPDATE_FLAGS:-}
# Keeps the switch time through a roll that changes no signer. --wait is for the lock.
issuer-migrate status --record --wait 10m

groups=$(kops get instancegroups | awk '$2 ~ /^(ControlPlane|Master|APIServer)$/ { print $1 }')
for group in ${groups:?no instance group runs an API server}; do
  kops rolling-update cluster --instance-group "$group" --yes "$@"
  # With --yes it records the switch time, and what the canary sees.
  issuer-migrate verify --yes --wait 10m
done
