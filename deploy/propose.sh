#!/usr/bin/env bash
# Edits a kOps manifest to the next stage, if its gate is open, and prints the text of the pull
# request: a title that names the stage, an empty line, and the report. It changes nothing in AWS.
#
#   propose.sh FILE >proposal.md
#
# After the switch it first evicts the pods that won't get a new token by themselves.
# REFRESH_FLAGS, such as --exclude, narrow that.
# PUBLISH_FLAGS, such as --create-bucket, are those that `publish` will get after the review.
# It exits 0 without an edit while there is nothing to do but wait.
# shellcheck disable=SC2086 # the variables hold several flags
set -euo pipefail
file=${1:?usage: propose.sh FILE}

refreshed=0 flags=
now=$(issuer-migrate status --scan-secrets=false -o json | jq -r 'if .to == "" then "unknown" else .stage end')
case $now in
unknown)
  issuer-migrate status --scan-secrets=false >&2
  echo "No target could be worked out: see the checks above, and ISSUER_MIGRATE_DISCOVERY_STORE." >&2
  exit 3
  ;;
initial) stage=trust flags=${PUBLISH_FLAGS:-} ;;
trust) stage=switch ;;
switch)
  stage=drop
  # A pod that can't be evicted may be waived, so the gate decides.
  issuer-migrate refresh --yes --needed ${REFRESH_FLAGS:-} >&2 || refreshed=$?
  ;;
*)
  echo "The cluster is at $now: there is nothing to propose." >&2
  exit 0
  ;;
esac

printf 'Move the service-account issuer to the stage %s\n\n' "$stage"
if [ "$stage" = trust ]; then
  issuer-migrate publish $flags -o markdown # what merging this will change in AWS
  echo
fi
gate=0
issuer-migrate next -f "$file" --yes $flags -o markdown || gate=$?
if [ "$gate" = 4 ]; then
  gate=$((refreshed == 4 ? 0 : refreshed))
fi
exit "$gate"
