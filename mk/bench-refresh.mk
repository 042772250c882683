.PHONY: bench-refresh
bench-refresh: ## Time a refresh of 30 replicas with a budget of 50 % against one at a time
	@hack/tools.sh test
	go test ./internal/kube/refresh -run '^$$' -bench Budget -benchtime 1x
