#!/usr/bin/env bash
# Makes the changes in AWS that a pull request for the stage trust has shown, once it is merged.
# For any other change of the manifest, a revert included, it does nothing.
#
#   publish-reviewed.sh BASE FILE
#
# Take BASE from `kops get cluster -o yaml`, not from Git. It is then still the stage before, however
# many commits it takes to get a failed run through.
# shellcheck disable=SC2086 # PUBLISH_FLAGS holds several flags
set -euo pipefail
: "${2:?usage: publish-reviewed.sh BASE FILE}"

# The verdict is left to the live guard in roll-out.sh.
review=$(issuer-migrate guard --base "$1" -f "$2" -o json) || [ $? = 3 ]
if [ "$(jq '.toward == "trust" and .back != true' <<<"$review")" = true ]; then
  issuer-migrate publish --yes --wait 10m ${PUBLISH_FLAGS:-}
fi
