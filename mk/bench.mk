PODS ?= 3000,30000
# For 150,000 pods the API server and etcd need some 17 GiB, and kubectl 20 more: PROGRAM=issuer-migrate leaves kubectl out.
PROGRAM ?= .

.PHONY: bench
bench: build ## Time `tokens` against kubectl on a real API server, and on large Secrets (PODS, PROGRAM)
	@hack/tools.sh test
	go -C test test ./bench -run '^$$' -bench 'Tokens/./$(PROGRAM)' -benchtime 1x -timeout 2h -pods '$(PODS)'
	go -C test test ./bench -run '^$$' -bench LargeSecrets -benchtime 1x -timeout 2h
	go test ./internal/evidence/audit ./internal/evidence/probe -run '^$$' -bench . -benchtime 1x
