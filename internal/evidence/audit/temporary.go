package audit

// The audit log that --enable-audit gives a cluster for the length of a migration.
const (
	// TemporaryAsset names the file asset that puts TemporaryPolicy at TemporaryPolicyPath.
	TemporaryAsset      = "issuer-migrate-audit-policy"
	TemporaryPolicyPath = "/etc/kubernetes/issuer-migrate/audit-policy.yaml"
	TemporaryLogPath    = "/var/log/issuer-migrate-audit.log"
	// A server keeps the file that it writes and so many rotated ones, of so many megabytes each.
	TemporaryBackups, TemporaryMegabytes = 9, 100
)

// TemporaryPolicy logs the requests of service accounts and the issue of tokens, without
// their bodies. The server's own calls, a few a minute, show that a quiet log is still written.
const TemporaryPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: Metadata, resources: [{group: "", resources: [serviceaccounts/token]}]}
- {level: Metadata, users: ["system:apiserver"], verbs: [get, update], namespaces: [default, kube-system]}
`
