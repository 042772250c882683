.PHONY: e2e-oldest-kops bench-overhead

e2e-oldest-kops: lab-programs ## Migrate with the oldest supported kops (builds it once, in about 10 minutes)
	@LAB_RUN='^TestOldestKops$$' hack/e2e.sh

bench-overhead: lab-programs ## Time apply against the same rolls with bare kops, in four labs
	go -C test/e2e test -c -vet=off -tags e2e -o "$(CURDIR)/bin/e2e.test" .
	cd test/e2e && "$(CURDIR)/bin/e2e.test" -test.v -test.timeout 4h -test.run '^$$' -test.bench Overhead -test.benchtime 1x
