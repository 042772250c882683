package issuer

import (
	"cmp"
	"slices"
	"strings"
)

// Cluster is what a kOps manifest says that bears on a migration.
type Cluster struct {
	Name string
	// Cloud is the cloud provider as kOps names it, such as "aws".
	Cloud string
	// Region is the cluster's AWS region, or "" if the manifest doesn't tell.
	Region string
	// KubernetesVersion is the version as the manifest has it.
	KubernetesVersion string
	// KopsVersion is the version of the kops that applies the manifest, or "" if that
	// is not known. No manifest says it. It bears only on StoreURL.
	KopsVersion string
	// StateStores are the URLs under which kOps keeps the cluster's state, keys
	// and secrets. The first is configBase.
	StateStores []string
	// IPv6Only clusters get the dual-stack form of a store's URL.
	IPv6Only bool
	// DefaultIssuer is the issuer that kOps derives when nothing is pinned and no store is set.
	DefaultIssuer string
	// Fields are the values that a migration changes.
	Fields Fields
	// StoreRegion is the region of the bucket in Fields.Discovery. No manifest
	// says it: left empty, it is taken to be Region.
	StoreRegion string
	// DiscoveryService is the URL of serviceAccountIssuerDiscovery.discoveryService.
	DiscoveryService string
	// APIAudiences is kubeAPIServer.apiAudiences.
	APIAudiences []string
	// OwnAudit is true if the cluster has audit settings that the temporary log must not replace.
	OwnAudit bool
	// AuditShortfall says why the log that the manifest sets up, the user's or the temporary one, can't clear pods.
	AuditShortfall string
	// AuditPolicyFile is kubeAPIServer.auditPolicyFile, and TemporaryPolicy is true if it is the temporary log's.
	AuditPolicyFile string
	TemporaryPolicy bool
	// AuditPolicies has the text of the audit policy by its path, if file assets give every API server the same.
	AuditPolicies map[string]string
	// AuditValues are what Fields.Audit stands for in this manifest.
	AuditValues *AuditValues
	// Authenticators are the issuers of the API server's OIDC and JWT authenticators.
	Authenticators []string
	// FlagOverrides names the hooks and file assets that mention the issuer flag.
	FlagOverrides []string
	// EmptyIssuer is true where serviceAccountIssuer is written as "", which kOps doesn't take for absent.
	EmptyIssuer bool
	// SigningKeyFile is kubeAPIServer.serviceAccountSigningKeyFile: a key of the user's own.
	SigningKeyFile string
	// KeyFiles is kubeAPIServer.serviceAccountKeyFile, to which kOps adds its own keys.
	KeyFiles []string
	// Files are those of the keys and the audit policy that the Cluster's file assets give the control plane.
	Files Files
	// GroupFiles has the same for each group that runs an API server, with the group's own file assets.
	GroupFiles map[string]Files
	// RepeatedKeys says, for each key that is written twice and doesn't bear on a migration, which and where.
	RepeatedKeys []string
	// ExternalPermissions is iam.useServiceAccountExternalPermissions.
	ExternalPermissions bool
	// RoleAccounts lists iam.serviceAccountExternalPermissions as NAMESPACE/NAME, but for Addons.Kept.
	RoleAccounts []string
	// PodIdentityWebhook is podIdentityWebhook.enabled.
	PodIdentityWebhook bool
	// Addons has the rest of what `enable` changes.
	Addons Addons
	// CloudLabels are the tags that kOps puts on what it makes.
	CloudLabels map[string]string
	// Groups are the instance groups, as far as the input has them.
	Groups []Group
}

// Group is a kOps instance group.
type Group struct {
	Name string
	// ControlPlane groups run etcd as well as an API server.
	ControlPlane bool
	// APIServer is true for the roles ControlPlane (or Master) and APIServer.
	APIServer bool
	MinSize   int
	// KeepsInstances is true where rollingUpdate.drainAndTerminate is false,
	// on the group or inherited from the cluster.
	KeepsInstances bool
	// WarmPool is true where the group has one, of its own or from the cluster.
	WarmPool bool
	// UnknownRole is the group's role, unless that is ControlPlane, APIServer, Node or Bastion.
	UnknownRole string
}

// Fields are the parts of a Cluster spec that a migration changes. A zero
// value stands for a field that is absent.
type Fields struct {
	// Issuer is kubeAPIServer.serviceAccountIssuer.
	Issuer string `json:"serviceAccountIssuer,omitempty"`
	// Additional is kubeAPIServer.additionalServiceAccountIssuers.
	Additional []string `json:"additionalServiceAccountIssuers,omitempty"`
	// Discovery is serviceAccountIssuerDiscovery.
	Discovery *Discovery `json:"serviceAccountIssuerDiscovery,omitempty"`
	// Audit stands for the file asset and the settings of kubeAPIServer that
	// give the servers an audit log for the length of a migration.
	Audit bool `json:"temporaryAudit,omitempty"`
	// AuditValues spells Audit out in a plan. It follows from Audit and the manifest, so Equal ignores it.
	AuditValues *AuditValues `json:"temporaryAuditValues,omitempty"`
}

// Discovery is the serviceAccountIssuerDiscovery block of a Cluster spec.
type Discovery struct {
	Store               string   `json:"discoveryStore,omitempty"`
	EnableProvider      bool     `json:"enableAWSOIDCProvider,omitempty"`
	AdditionalAudiences []string `json:"additionalAudiences,omitempty"`
}

// Equal reports whether two sets of fields are the same, value for value.
func (f Fields) Equal(other Fields) bool {
	a, b := f.Discovery, other.Discovery
	if f.Issuer != other.Issuer || f.Audit != other.Audit || !slices.Equal(f.Additional, other.Additional) || (a == nil) != (b == nil) {
		return false
	}
	return a == nil || a.Store == b.Store && a.EnableProvider == b.EnableProvider &&
		slices.Equal(a.AdditionalAudiences, b.AdditionalAudiences)
}

// store returns the block's store, if there is a block and its store is in S3.
func (d *Discovery) store() (Store, bool) {
	if d == nil {
		return Store{}, false
	}
	s, err := ParseStore(d.Store)
	return s, err == nil
}

// hasProvider reports whether there is a block, and kOps manages the IAM provider.
func (d *Discovery) hasProvider() bool {
	return d != nil && d.EnableProvider
}

// Issuers returns the flags that kOps renders from the manifest. The signer is
// the pinned issuer, else the store's URL, else the discovery service's, else
// the default. That is why adding a store swaps the issuer in one step.
func (c Cluster) Issuers() Issuers {
	derived := ""
	if store, ok := c.Fields.Discovery.store(); ok {
		store.Region = cmp.Or(c.StoreRegion, store.NamedRegion(), c.Region)
		derived = c.StoreURL(store)
	} else if d := c.Fields.Discovery; d != nil && d.Store != "" {
		derived = strings.TrimSuffix(strings.Replace(d.Store, "gs://", "https://storage.googleapis.com/", 1), "/")
	}
	return append(Issuers{cmp.Or(c.Fields.Issuer, derived, c.DiscoveryService, c.DefaultIssuer)}, c.Fields.Additional...)
}

// derivesFrom returns the store from which kOps derives the signer, if it does.
func (c Cluster) derivesFrom() (Store, bool) {
	store, ok := c.Fields.Discovery.store()
	return store, ok && c.Fields.Issuer == ""
}

// locatedBy returns the cluster with the region of its store, if an issuer in the same bucket tells it.
func (c Cluster) locatedBy(issuer string) Cluster {
	own, hasStore := c.Fields.Discovery.store()
	if at, ok := storeAt(issuer); ok && hasStore && at.Bucket == own.Bucket {
		c.StoreRegion = at.Region
	}
	return c
}

// Audiences returns the API servers' --api-audiences, with kOps' default filled in.
func (c Cluster) Audiences() []string {
	if len(c.APIAudiences) == 0 {
		return []string{"kubernetes.svc.default"}
	}
	return c.APIAudiences
}

// IRSAFeatures names the settings that make kOps' add-ons or workloads rely on
// the issuer for their AWS access.
func (c Cluster) IRSAFeatures() []string {
	var features []string
	if c.ExternalPermissions {
		features = append(features, "iam.useServiceAccountExternalPermissions")
	}
	if len(c.RoleAccounts) > 0 || len(c.Addons.Kept) > 0 {
		features = append(features, "iam.serviceAccountExternalPermissions")
	}
	if c.PodIdentityWebhook {
		features = append(features, "podIdentityWebhook")
	}
	return features
}

// isDefault reports whether kOps would derive the issuer from the cluster's own names.
func (c Cluster) isDefault(issuer string) bool {
	return issuer == c.DefaultIssuer || issuer == "https://api.internal."+c.Name
}

// mayServeIRSA reports whether STS could fetch an issuer's documents. The cluster's
// internal name has only private addresses, and IAM takes nothing but https.
func (c Cluster) mayServeIRSA(issuer string) bool {
	return strings.HasPrefix(issuer, "https://") && !lookAlike(issuer, "api.internal."+c.Name)
}

// hasKopsRoles reports whether kOps manages IAM roles that trust the signer.
func (c Cluster) hasKopsRoles() bool {
	return c.ExternalPermissions || len(c.RoleAccounts) > 0 || len(c.Addons.Kept) > 0
}
