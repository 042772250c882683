package check

// The manifest and the target.
var (
	KubernetesUpgrade        = define("kubernetes.upgrade")
	KubernetesVersion        = define("kubernetes.version", Unwaivable)
	IssuerAmbiguous          = define("issuer.ambiguous", Unwaivable)
	IssuerAuthenticatorClash = define("issuer.authenticator-clash", Unwaivable)
	IssuerDuplicate          = define("issuer.duplicate", Unwaivable)
	IssuerEmpty              = define("issuer.empty", Unwaivable)
	IssuerFrom               = define("issuer.from", Unwaivable)
	IssuerOverride           = define("issuer.override")
	IssuerURL                = define("issuer.url", Unwaivable, AboutStore)
	IRSACutOff               = define("irsa.cut-off")
	IRSATooEarly             = define("irsa.too-early", AboutSwitch)
	KeysChanged              = define("keys.changed")
	KeysOwn                  = define("keys.own", AboutStore)
	ManifestRepeatedKey      = define("manifest.repeated-key")
	GroupsRollable           = define("groups.rollable")
	ControlPlaneSingle       = define("control-plane.single")
	VerifiersOutside         = define("verifiers.outside", AboutSwitch)
	AuditEnabled             = define("audit.enabled")
	AudiencesChanged         = define("audiences.changed")
)

// Steps.
var (
	StepUnsafe         = define("step.unsafe", Unwaivable)
	IssuersSafe        = define("issuers.safe")
	LiveUnchecked      = define("live.unchecked")
	StageRolled        = define("stage.rolled")
	RollbackDependents = define("rollback.dependents")
)

// kOps and the spec.
var (
	KopsAPI        = define("kops.api")
	KopsPending    = define("kops.pending")
	KopsState      = define("kops.state")
	KopsValidation = define("kops.validation")
	KopsVersion    = define("kops.version", Unwaivable)
	SpecApplied    = define("spec.applied", Unwaivable)
	SpecChanged    = define("spec.changed", Unwaivable)
	SpecIssuers    = define("spec.issuers", Unwaivable)
	SpecOwner      = define("spec.owner", Unwaivable)
)

// The cluster and its API servers.
var (
	ClusterHealth         = define("cluster.health")
	ClusterIdentity       = define("cluster.identity", Unwaivable)
	PermissionsAWS        = define("permissions.aws")
	PermissionsKubernetes = define("permissions.kubernetes")
	ProbesAdmitted        = define("probes.admitted")
	ServersKnown          = define("servers.known", Unwaivable)
	ServersQuorum         = define("servers.quorum", Unwaivable)
	ServersReplaced       = define("servers.replaced", Unwaivable)
	ServersTokens         = define("servers.tokens")
	KeysAgree             = define("keys.agree")
	KeysOmitted           = define("keys.omitted")
	KeysRotation          = define("keys.rotation")
	NodesSandbox          = define("nodes.sandbox")
)

// System pods.
var (
	SystemAuthenticates = define("system.authenticates")
	SystemCNI           = define("system.cni")
	SystemLogs          = define("system.logs")
	SystemReady         = define("system.ready")
	SystemRestarts      = define("system.restarts")
)

// The discovery documents and AWS.
var (
	DiscoveryAccount     = define("discovery.account")
	DiscoveryAdoption    = define("discovery.adoption")
	DiscoveryAudience    = define("discovery.audience", AboutStore)
	DiscoveryBucket      = define("discovery.bucket")
	DiscoveryBucketName  = define("discovery.bucket-name", Unwaivable, AboutStore)
	DiscoveryDocuments   = define("discovery.documents")
	DiscoveryEncryption  = define("discovery.encryption")
	DiscoveryNeighbours  = define("discovery.neighbours")
	DiscoveryOldServed   = define("discovery.old-served")
	DiscoveryPolicy      = define("discovery.policy")
	DiscoveryProvider    = define("discovery.provider")
	DiscoveryPublic      = define("discovery.public")
	DiscoveryRegion      = define("discovery.region", Unwaivable)
	DiscoverySameStore   = define("discovery.same-store", AboutStore)
	DiscoveryServed      = define("discovery.served")
	DiscoverySite        = define("discovery.site")
	DiscoveryStateStore  = define("discovery.state-store", Unwaivable, AboutStore)
	DiscoveryTooEarly    = define("discovery.too-early")
	DiscoveryUnsupported = define("discovery.unsupported", Unwaivable)
	RolesAudiences       = define("roles.audiences")
	RolesLifecycle       = define("roles.lifecycle")
	RolesTrust           = define("roles.trust")
	STSAssumeRole        = define("sts.assume-role")
)

// The drop.
var (
	SwitchTime        = define("switch.time", Unwaivable)
	HoldersHost       = define("holders.host")
	HoldersNodes      = define("holders.nodes")
	HoldersOutside    = define("holders.outside")
	HoldersPods       = define("holders.pods")
	HoldersSecrets    = define("holders.secrets")
	HoldersSelf       = define("holders.self", Unwaivable)
	HoldersStale      = define("holders.stale")
	HoldersUnproven   = define("holders.unproven")
	HoldersWindow     = define("holders.window")
	RefreshBudget     = define("refresh.budget")
	RefreshDisruption = define("refresh.disruption")
	RefreshExclude    = define("refresh.exclude", Unwaivable)
	RefreshObstacle   = define("refresh.obstacle")
	RefreshReady      = define("refresh.ready")
	DropCanary        = define("drop.canary")
	DropRetry         = define("drop.retry")
)

// The run.
var (
	LockHeld       = define("lock.held", Unwaivable)
	RecordReadable = define("record.readable", Unwaivable)
	RecordTarget   = define("record.target", Unwaivable)
	RollDeadline   = define("roll.deadline")
	WaiverUnused   = define("waiver.unused")
)
