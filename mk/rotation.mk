.PHONY: e2e-real-key

e2e-real-key: lab-programs ## Rotate the production lab's key with the command that the dry run prints, in real time (over an hour)
	$(call real-time,TestRealTimeRotation)
