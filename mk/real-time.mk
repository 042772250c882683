.PHONY: e2e-real-time e2e-own-policy

# $(call real-time,NAME) runs a scenario that waits for kubelets to renew their tokens.
define real-time
	go -C test/e2e test -c -vet=off -tags e2e,realtime -o "$(CURDIR)/bin/$@.test" .
	cd test/e2e && "$(CURDIR)/bin/$@.test" -test.v -test.timeout 4h -test.run '^$(1)$$'
endef

e2e-real-time: lab-programs ## Migrate the production lab with the command that the dry run prints, in real time (over an hour)
	$(call real-time,TestRealTime)

e2e-own-policy: lab-programs ## Migrate a lab that has a usual audit policy of its own, in real time (over an hour)
	$(call real-time,TestOwnAuditPolicy)
