.PHONY: test-releases

test-releases: export RELEASES ?= 1.21.2 1.22.4 1.25.3 1.29.4
test-releases: ## Ask the API servers of older Kubernetes RELEASES about themselves
	@hack/tools.sh test $(addprefix kubernetes-,$(RELEASES))
	go test -tags releases -run TestReleases ./internal/cluster

.PHONY: test-terraform

test-terraform: export TERRAFORM_PLUGINS := $(TOOLS)/terraform-plugins
test-terraform: ## Apply the Terraform that we print, with real Terraform (fetches 1.5 GB)
	@hack/tools.sh test terraform
	go -C test test -timeout 30m -tags terraform -run TestTerraform ./aws ./driver
