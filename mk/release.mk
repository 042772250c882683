VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
DIST ?= $(CURDIR)/dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE ?= localhost/issuer-migrate:local
ARCH ?= $(shell go env GOARCH)

release = go -C test run ./release -source "$(CURDIR)" -out "$(abspath $(DIST))" -version "$(VERSION)"

.PHONY: dist image bench-plan bench-oversized

dist: ## Build archives and SHA256SUMS in dist/ (VERSION, PLATFORMS)
	@$(release) archives $(PLATFORMS)

image: ## Build the image of deploy/ in dist/, without Docker (IMAGE, ARCH)
	@$(release) image "$(IMAGE)" "$(ARCH)"

bench-plan: build ## Measure the time and memory of an offline plan
	go -C test test ./offline -run '^$$' -bench Plan -benchtime 20x

bench-oversized: build ## Run oversized inputs under ulimit -v 4000000
	go -C test test ./offline -run '^$$' -bench Oversized -benchtime 1x
