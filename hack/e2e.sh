#!/usr/bin/env bash
# Runs the lab scenarios for `make e2e` (with -short) and `make e2e-all`.
# LAB_RUN picks scenarios by name, long ones included.
set -euo pipefail
cd "$(dirname "$0")/../test/e2e"

pattern=
if [ -n "${LAB_RUN:-}" ]; then
  pattern="(?i)$LAB_RUN"
  set --
fi

binary=$LAB_PROGRAMS/../e2e.test
go test -c -vet=off -tags e2e -o "$binary" .
if ! grep -q ^Test <<<"$("$binary" -test.list "${pattern:-.}")"; then
  echo "No scenario matches RUN=${LAB_RUN:-}. There are:" >&2
  "$binary" -test.list ^Test >&2
  exit 1
fi
exec "$binary" -test.v -test.timeout 4h -test.run "$pattern" "${@/#-short/-test.short}"
