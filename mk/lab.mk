.PHONY: e2e-oldest-kops e2e-kops bench-overhead

e2e-oldest-kops: lab-programs ## Migrate with the oldest supported kops (builds it once, in about 10 minutes)
	@LAB_KOPS= LAB_RUN='^TestOlderKops$$' hack/e2e.sh

e2e-kops: ## Migrate with a kops binary of your own (KOPS=/path/to/kops), and a Kubernetes of its time
	@test -f "$$KOPS" -a -x "$$KOPS" || { printf '%s\n' "Name an executable kops binary, as in: make e2e-kops KOPS=/path/to/kops" \
		"Each release has one for Linux at https://github.com/kubernetes/kops/releases. Download it, and run chmod +x on it." >&2; exit 1; }
	@$(MAKE) --no-print-directory lab-programs
	@LAB_KOPS="$$(realpath "$$KOPS")" LAB_RUN='^TestOlderKops$$' hack/e2e.sh

bench-overhead: lab-programs ## Time apply against the same rolls with bare kops, in four labs
	go -C test/e2e test -c -vet=off -tags e2e -o "$(CURDIR)/bin/e2e.test" .
	cd test/e2e && "$(CURDIR)/bin/e2e.test" -test.v -test.timeout 4h -test.run '^$$' -test.bench Overhead -test.benchtime 1x
