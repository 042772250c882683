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

update() {
  # shellcheck disable=SC2086 # several flags
  kops update cluster --yes --create-kube-config=false ${UPDATE_FLAGS:-} "$@"
}
# Names the features that the stored spec has on, and the last update had not. --full prints comments first.
turned_on=$({ kops get cluster -o json && kops get cluster --full -o json; } | sed '\|^//|d' | jq -rs '
  map(.spec | [select(.iam.useServiceAccountExternalPermissions) | "roles"] + [select(.podIdentityWebhook.enabled) | "webhook"])
  | .[0] - .[1] | join(" ")')

if [[ $turned_on == *roles* ]]; then
  # The add-ons' roles are made, given time to spread and assumed before any pod gets one.
  update --lifecycle-overrides=ManagedFile=Ignore,AddonManifest=Ignore,BootstrapChannel=Ignore,LaunchTemplate=ExistsAndWarnIfChanges
  sleep 30
  issuer-migrate guard -f "$file"
fi
update
if [[ $turned_on == *webhook* ]]; then
  # It fails closed. This takes it out again if pods can't be created.
  issuer-migrate next -f "$file" --enable webhook --yes --wait 10m
fi
# Keeps the switch time through a roll that changes no signer. --wait is for the lock.
issuer-migrate status --record --wait 10m

groups=$(kops get instancegroups | awk '$2 ~ /^(ControlPlane|Master|APIServer)$/ { print $1 }')
for group in ${groups:?no instance group runs an API server}; do
  kops rolling-update cluster --instance-group "$group" --yes "$@"
  # With --yes it records the switch time, and what the canary sees.
  issuer-migrate verify --yes --wait 10m
done
