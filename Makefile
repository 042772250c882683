# `make help` lists the targets. Files in mk/ add more.

export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath
export AWS_EC2_METADATA_DISABLED := true

# Tools are shared by all checkouts.
export TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/issuer-migrate
export LAB_PROGRAMS := $(CURDIR)/bin/lab
export PATH := $(CURDIR)/bin:$(TOOLS)/bin:$(PATH)

PREFIX ?= $(HOME)/.local

# These reach the recipes through the environment, exactly as typed.
unexport CMD RUN
export LAB_CMD := $(value CMD)
export LAB_RUN := $(value RUN)

.DEFAULT_GOAL := build
.PHONY: help build install tools test lint lab-programs lab demo e2e e2e-all

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/issuer-migrate
	go build -tags grpcnotrace -o bin/issuer-migrate ./cmd/issuer-migrate

install: build ## Install it in PREFIX/bin (default ~/.local/bin)
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/issuer-migrate "$(DESTDIR)$(PREFIX)/bin/"

tools: ## Fetch what the tests and the lab need
	@hack/tools.sh test lab

test: ## Run unit, golden and real-API-server tests
	@hack/tools.sh test
	go test -timeout 30m ./...
	go -C test test -timeout 30m ./...

lint: ## Run the linters
	@hack/tools.sh lint
	hack/lint.sh

lab-programs: build
	@hack/tools.sh lab
	go -C test build -o "$(LAB_PROGRAMS)/" ./cmd/...

lab: lab-programs ## Open a shell in a fresh lab, or run CMD='...' there (OPTIONS='-h' lists its options)
	@"$(LAB_PROGRAMS)/lab" run $(OPTIONS) -- "$$LAB_CMD"

demo: lab-programs ## Migrate a lab cluster under load, or with MOVE=key rotate its key, and show what its workloads saw
	@"$(LAB_PROGRAMS)/lab" demo "$$MOVE"

e2e: lab-programs ## Run the main lab scenarios, or those that match RUN=name
	@hack/e2e.sh -short

e2e-all: lab-programs ## Run every lab scenario, or those that match RUN=name
	@hack/e2e.sh

-include mk/*.mk
