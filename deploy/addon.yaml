# The index by which kOps installs the watch: see docs/watch.md. kOps applies
# watch.yaml again only when manifestHash changes. After an edit, set it to:
#
#   printf %s "$(cat watch.yaml)" | sha256sum
kind: Addons
metadata:
  name: issuer-migrate
spec:
  addons:
  - name: issuer-migrate-watch
    manifest: watch.yaml
    manifestHash: fc9f0bbef5f676cc2192efd189ea70ff79629d554c94d0fee7928f84fa5208b6
