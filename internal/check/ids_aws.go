package check

// The account, and what could take an issuer over or away once it is published.
var (
	AWSAccount         = define("aws.account")
	DiscoveryCDN       = define("discovery.cdn")
	DiscoveryEndpoint  = define("discovery.endpoint")
	DiscoveryLifecycle = define("discovery.lifecycle")
	DiscoveryReach     = define("discovery.reach")
	DiscoveryStateACL  = define("discovery.state-acl")
	DiscoveryWriters   = define("discovery.writers")
	RolesPolicies      = define("roles.policies")
)

// Cleaning up.
var (
	CleanupLeft   = define("cleanup.left")
	CleanupRoles  = define("cleanup.roles")
	CleanupStage  = define("cleanup.stage", Unwaivable)
	CleanupShared = define("cleanup.shared")
)
