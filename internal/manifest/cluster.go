package manifest

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"
	kyaml "sigs.k8s.io/yaml"

	"issuer-migrate/pkg/issuer"
)

// Cluster returns what the manifest says that bears on a migration.
func (m *Manifest) Cluster() issuer.Cluster {
	spec := &m.cluster.Spec
	server := ptr.Deref(spec.KubeAPIServer, v1alpha2.KubeAPIServerConfig{})
	iam := ptr.Deref(spec.IAM, v1alpha2.IAMSpec{})
	pods, err := netip.ParsePrefix(spec.NonMasqueradeCIDR)
	c := issuer.Cluster{
		Name:                m.cluster.Name,
		Cloud:               spec.LegacyCloudProvider,
		Region:              region(spec),
		CloudLabels:         maps.Clone(spec.CloudLabels),
		KubernetesVersion:   spec.KubernetesVersion,
		IPv6Only:            err == nil && pods.Addr().Unmap().Is6(),
		DefaultIssuer:       defaultIssuer(m.cluster),
		Fields:              fields(spec),
		APIAudiences:        slices.Clone(server.APIAudiences),
		EmptyIssuer:         server.ServiceAccountIssuer != nil && *server.ServiceAccountIssuer == "",
		SigningKeyFile:      cleanPath(ptr.Deref(server.ServiceAccountSigningKeyFile, "")),
		RepeatedKeys:        m.repeated,
		ExternalPermissions: ptr.Deref(iam.UseServiceAccountExternalPermissions, false),
		PodIdentityWebhook:  spec.PodIdentityWebhook != nil && spec.PodIdentityWebhook.Enabled,
		Addons:              m.addons(),
	}
	for _, store := range []string{spec.ConfigBase, spec.LegacyConfigStore, spec.KeyStore, spec.SecretStore} {
		if store != "" && !slices.Contains(c.StateStores, store) {
			c.StateStores = append(c.StateStores, store)
		}
	}
	if discovery := spec.ServiceAccountIssuerDiscovery; discovery != nil && discovery.DiscoveryService != nil {
		c.DiscoveryService = discovery.DiscoveryService.URL
	}
	for _, account := range iam.ServiceAccountExternalPermissions {
		if !isKept(account) {
			c.RoleAccounts = append(c.RoleAccounts, account.Namespace+"/"+account.Name)
		}
	}
	if url := ptr.Deref(server.OIDCIssuerURL, ""); url != "" {
		c.Authenticators = append(c.Authenticators, url)
	}
	for _, extra := range m.extras() {
		if issuerFlag.MatchString(extra.content) {
			c.FlagOverrides = append(c.FlagOverrides, extra.name)
		}
		if server.AuthenticationConfigFile != "" {
			c.Authenticators = append(c.Authenticators, jwtIssuers(extra.content)...)
		}
	}
	for _, g := range m.groups {
		c.Groups = append(c.Groups, g.summary(spec))
	}
	for _, file := range server.ServiceAccountKeyFile {
		c.KeyFiles = append(c.KeyFiles, cleanPath(file))
	}
	m.describeAudit(&c)
	m.describeFiles(&c)
	return c
}

func fields(spec *v1alpha2.ClusterSpec) issuer.Fields {
	f := issuer.Fields{Audit: hasTemporaryAudit(spec)}
	if server := spec.KubeAPIServer; server != nil {
		f.Issuer = ptr.Deref(server.ServiceAccountIssuer, "")
		f.Additional = append(f.Additional, server.AdditionalServiceAccountIssuers...)
	}
	if d := spec.ServiceAccountIssuerDiscovery; d != nil && (d.DiscoveryStore != "" || d.EnableAWSOIDCProvider || len(d.AdditionalAudiences) > 0) {
		f.Discovery = &issuer.Discovery{
			Store:               d.DiscoveryStore,
			EnableProvider:      d.EnableAWSOIDCProvider,
			AdditionalAudiences: append([]string(nil), d.AdditionalAudiences...),
		}
	}
	return f
}

// defaultIssuer follows DiscoveryOptionsBuilder of kOps: the public name of the
// API if anybody may fetch the keys there, else the internal name.
func defaultIssuer(c *v1alpha2.Cluster) string {
	spec := &c.Spec
	anonymous := spec.KubeAPIServer != nil && ptr.Deref(spec.KubeAPIServer.AnonymousAuth, false)
	open := slices.Contains(spec.KubernetesAPIAccess, "0.0.0.0/0") || slices.Contains(spec.KubernetesAPIAccess, "::/0")
	switch {
	case anonymous && open && spec.MasterPublicName != "":
		return "https://" + spec.MasterPublicName
	case anonymous && open && getsPublicName(c):
		return "https://api." + c.Name
	}
	return "https://api.internal." + c.Name
}

// getsPublicName reports whether kOps fills in api.NAME: with public DNS, or with a zone, which gossip does without.
func getsPublicName(c *v1alpha2.Cluster) bool {
	var dns v1alpha2.DNSType
	if topology := c.Spec.Topology; topology != nil && topology.LegacyDNS != nil {
		dns = topology.LegacyDNS.Type
	}
	gossip := strings.HasSuffix(c.Name, ".k8s.local")
	return dns != "None" && (dns != "Private" || !gossip || c.Spec.DNSZone != "")
}

// regionOfZone also fits zones such as us-gov-west-1a and us-west-2-lax-1a.
var regionOfZone = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+`)

func region(spec *v1alpha2.ClusterSpec) string {
	if spec.LegacyCloudProvider != "aws" {
		return ""
	}
	for _, subnet := range spec.Subnets {
		if region := regionOfZone.FindString(subnet.Zone); region != "" {
			return region
		}
	}
	return ""
}

func isControlPlane(role v1alpha2.InstanceGroupRole) bool {
	return role == "Master" || role == "ControlPlane"
}

func runsAPIServer(role v1alpha2.InstanceGroupRole) bool {
	return isControlPlane(role) || role == "APIServer"
}

func (g group) summary(cluster *v1alpha2.ClusterSpec) issuer.Group {
	drains := true
	for _, settings := range []*v1alpha2.RollingUpdate{cluster.RollingUpdate, g.Spec.RollingUpdate} {
		if settings != nil {
			drains = ptr.Deref(settings.DrainAndTerminate, drains)
		}
	}
	var defaultSize int32 = 1
	if g.Spec.Role == "Node" {
		defaultSize = 2
	}
	summary := issuer.Group{
		Name:           g.Name,
		ControlPlane:   isControlPlane(g.Spec.Role),
		APIServer:      runsAPIServer(g.Spec.Role),
		MinSize:        int(ptr.Deref(g.Spec.MinSize, defaultSize)),
		KeepsInstances: !drains,
		WarmPool:       g.hasWarmPool(cluster.WarmPool),
	}
	// In kOps 1.37 no experimental role runs an API server, but they are still changing.
	if !summary.APIServer && g.Spec.Role != "Node" && g.Spec.Role != "Bastion" {
		summary.UnknownRole = string(g.Spec.Role)
	}
	return summary
}

// hasWarmPool follows WarmPoolSpec.ResolveDefaults of kOps. A pool is on unless its maxSize is 0.
func (g group) hasWarmPool(inherited *v1alpha2.WarmPoolSpec) bool {
	if isControlPlane(g.Spec.Role) || g.Spec.Role == "Bastion" {
		inherited = nil
	}
	var size int64
	if inherited != nil || g.Spec.WarmPool != nil {
		size = 1
	}
	for _, pool := range []*v1alpha2.WarmPoolSpec{inherited, g.Spec.WarmPool} {
		if pool != nil {
			size = ptr.Deref(pool.MaxSize, size)
		}
	}
	return size != 0
}

// issuerFlag doesn't match the ClusterRole system:service-account-issuer-discovery.
var issuerFlag = regexp.MustCompile(`service-account-issuer([^-\w]|$)`)

// extra is something of the user's that is put on the machines of API servers.
type extra struct{ name, content string }

func (m *Manifest) extras() []extra {
	all := extrasOf(m.cluster.Spec.Hooks, m.cluster.Spec.FileAssets, "")
	for _, g := range m.groups {
		if !runsAPIServer(g.Spec.Role) {
			continue
		}
		of := " of instance group " + g.Name
		all = append(all, extrasOf(g.Spec.Hooks, g.Spec.FileAssets, of)...)
		for i, data := range g.Spec.AdditionalUserData {
			all = append(all, extra{name: label("user data", data.Name, i) + of, content: data.Content})
		}
	}
	return all
}

func extrasOf(hooks []v1alpha2.HookSpec, assets []v1alpha2.FileAssetSpec, of string) []extra {
	reachesServers := func(roles []v1alpha2.InstanceGroupRole) bool {
		return len(roles) == 0 || slices.ContainsFunc(roles, runsAPIServer)
	}
	var all []extra
	for i, hook := range hooks {
		// In v1alpha2 the field Enabled holds the key "disabled".
		if disabled := ptr.Deref(hook.Enabled, false); disabled || !reachesServers(hook.Roles) {
			continue
		}
		parts := []string{hook.Manifest}
		if run := hook.ExecContainer; run != nil {
			parts = slices.Concat(parts, run.Command, slices.Sorted(maps.Values(run.Environment)))
		}
		all = append(all, extra{name: label("hook", hook.Name, i) + of, content: strings.Join(parts, "\n")})
	}
	for i, asset := range assets {
		if reachesServers(asset.Roles) {
			all = append(all, extra{name: label("file asset", asset.Name, i) + of, content: assetContent(asset)})
		}
	}
	return all
}

func label(kind, name string, index int) string {
	if name == "" {
		return fmt.Sprintf("%s number %d", kind, index+1)
	}
	return kind + " " + name
}

// jwtIssuers returns the issuers in an AuthenticationConfiguration, and none for any other content.
func jwtIssuers(content string) []string {
	var config struct {
		JWT []struct{ Issuer struct{ URL string } }
	}
	if !strings.Contains(content, "AuthenticationConfiguration") || !safeToDecode(content) || kyaml.Unmarshal([]byte(content), &config) != nil {
		return nil
	}
	var urls []string
	for _, authenticator := range config.JWT {
		urls = append(urls, authenticator.Issuer.URL)
	}
	return urls
}
