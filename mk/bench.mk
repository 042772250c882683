PODS ?= 3000,30000

.PHONY: bench
bench: build ## Time `tokens` against kubectl on a real API server (PODS=3000,30000)
	@hack/tools.sh test
	go -C test test ./bench -run '^$$' -bench . -benchtime 1x -timeout 2h -pods '$(PODS)'
	go test ./internal/audit ./internal/probe -run '^$$' -bench . -benchtime 1x
