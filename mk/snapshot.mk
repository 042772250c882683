.PHONY: snapshot

snapshot: ## Store what the release VERSION promises: its API, flags, exit codes, check ids and JSON fields
	@test "$(origin VERSION)" != file || { echo "Name the release, as in: make snapshot VERSION=v1.2.3" >&2; exit 1; }
	go test -count=1 -run '^TestReleased' ./internal/released ./internal/cli ./internal/report -snapshot "$(VERSION)"
