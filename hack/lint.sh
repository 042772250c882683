#!/usr/bin/env bash
# Runs every linter, on both Go modules with all their build tags, and fails if any does.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

files() { git ls-files --cached --others --exclude-standard "$@"; }

tags=$(files -z '*.go' | xargs -0 sed -n 's|^//go:build ||p' | grep -oE '[a-z0-9]+' |
  grep -vxE 'ignore|unix|linux|darwin|windows' | sort -u | paste -sd, -)

status=0
for module in . test; do
  go -C "$module" vet -tags "$tags" ./... || status=1
  (cd "$module" && golangci-lint run --build-tags "$tags" ./...) || status=1
done
files -z '*.sh' .ci/run | xargs -0 shellcheck || status=1
ruff check --quiet --no-cache . || status=1
ruff format --quiet --no-cache --diff --exclude '*.md' . || status=1
exit "$status"
