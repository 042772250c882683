package audit

// The audit log that a cluster without one gets for the length of a migration.
const (
	// TemporaryAsset names the file asset that puts TemporaryPolicy at TemporaryPolicyPath.
	TemporaryAsset      = "issuer-migrate-audit-policy"
	TemporaryPolicyPath = "/etc/kubernetes/issuer-migrate/audit-policy.yaml"
	TemporaryLogPath    = "/var/log/issuer-migrate-audit.log"
	// TemporaryBackups is how many rotated files a server keeps, each of TemporaryMegabytes.
	TemporaryBackups   = 9
	TemporaryMegabytes = 100
)

// TemporaryPolicy logs the requests of service accounts, the issue and review of tokens, and the callers of the
// discovery paths, without their bodies. The server's own calls, a few a minute, show that a quiet log is still written.
const TemporaryPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: Metadata, resources: [{group: "", resources: [serviceaccounts/token]}]}
- {level: Metadata, resources: [{group: authentication.k8s.io, resources: [tokenreviews]}]}
- {level: Metadata, nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]}
- {level: Metadata, users: ["system:apiserver"], verbs: [get, update], namespaces: [default, kube-system]}
`
