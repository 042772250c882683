package issuer

import (
	"cmp"
	"slices"

	"issuer-migrate/internal/check"
)

// checkOwnKey refuses to have kOps publish documents for a cluster that signs with a key which kOps doesn't know.
func checkOwnKey(c Cluster) Checks {
	if c.SigningKeyFile == "" {
		return nil
	}
	return Checks{Found(check.KeysOwn, Fail, "the cluster signs with a key of your own (serviceAccountSigningKeyFile: %s), and kOps publishes only its own keyset, so STS would refuse every token", c.SigningKeyFile).
		WithRemedy("First move to kOps' key: remove serviceAccountSigningKeyFile, keep your public key in serviceAccountKeyFile, and publish kOps' key in any documents of your own before that. Or keep your key and rename the issuer with --to alone, publishing its documents yourself.")}
}

// checkKeys judges a change of the keys that sign and verify tokens. Which key is in which file can't be told from a manifest.
func checkKeys(base, next Cluster) Checks {
	id := check.KeysChanged
	const remedy = "Change keys in steps, each rolled out: make every server and every published key set trust both keys, then sign with the new one, then remove the old one once its tokens are gone. If this is such a step, waive this check."
	var checks Checks
	if base.SigningKeyFile != next.SigningKeyFile {
		const unset = "kOps' own key"
		checks = append(checks, Found(id, Fail, "serviceAccountSigningKeyFile changes from %s to %s, so a server or STS that trusts only one of the keys refuses tokens of the other",
			cmp.Or(base.SigningKeyFile, unset), cmp.Or(next.SigningKeyFile, unset)).WithRemedy(remedy))
	}
	for _, path := range union(base.KeyFiles, Issuers{base.SigningKeyFile}) {
		var replaced, removed bool
		for _, files := range compareFiles(base, next) {
			before, after := files.before[path], files.after[path]
			replaced = replaced || before != "" && after != "" && before != after
			removed = removed || before != "" && after == ""
		}
		switch {
		case slices.Contains(base.KeyFiles, path) && !slices.Contains(next.KeyFiles, path):
			checks = append(checks, Found(id, Fail, "serviceAccountKeyFile loses %s, so every token that its key signed is refused", path).WithRemedy(remedy))
		case replaced:
			checks = append(checks, Found(id, Fail, "the file asset %s gets another content, and is a key in serviceAccountSigningKeyFile or serviceAccountKeyFile", path).WithRemedy(remedy))
		case removed && (path == next.SigningKeyFile || slices.Contains(next.KeyFiles, path)):
			checks = append(checks, Found(id, Fail, "the file asset %s is removed, and an API server without that key does not start", path).
				WithRemedy("Keep the file asset. If the same key gets there in another way, waive this check."))
		}
	}
	// kOps writes the documents anew at each update, so only their first writing under this key is a change.
	store, publishes := next.Fields.Discovery.store()
	if old, published := base.Fields.Discovery.store(); publishes && (!published || !old.same(store) || base.SigningKeyFile != next.SigningKeyFile) {
		checks = append(checks, checkOwnKey(next)...)
	}
	return checks
}
