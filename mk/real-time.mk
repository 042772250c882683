.PHONY: e2e-real-time

e2e-real-time: lab-programs ## Migrate the production lab with the command that the dry run prints, in real time (over an hour)
	go -C test/e2e test -c -vet=off -tags e2e,realtime -o "$(CURDIR)/bin/e2e-real-time.test" .
	cd test/e2e && "$(CURDIR)/bin/e2e-real-time.test" -test.v -test.timeout 4h -test.run '^TestRealTime$$'
