.PHONY: test-releases

test-releases: export RELEASES ?= 1.21.2 1.22.4 1.25.3 1.29.4
test-releases: ## Ask the API servers of older Kubernetes RELEASES about themselves
	@hack/tools.sh test $(addprefix kubernetes-,$(RELEASES))
	go test -tags releases -run TestReleases ./pkg/verify
