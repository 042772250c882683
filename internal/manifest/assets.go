package manifest

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"issuer-migrate/pkg/issuer"
)

// assetFolder is where kOps puts a file asset that has no path.
const assetFolder = "/srv/kubernetes/assets"

func assetPath(a v1alpha2.FileAssetSpec) string {
	return path.Clean(cmp.Or(a.Path, assetFolder+"/"+a.Name))
}

func assetContent(a v1alpha2.FileAssetSpec) string {
	if !a.IsBase64 {
		return a.Content
	}
	// Whatever precedes an error is still worth a look.
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(a.Content, "=\r\n"))
	return string(decoded)
}

// cleanPath spells a path as assetPath does, and leaves "" as it is.
func cleanPath(p string) string {
	if p == "" {
		return ""
	}
	return path.Clean(p)
}

// files has the content of files by their paths.
type files map[string]string

// filesFor returns what the assets put on a machine of a role. As in kOps, the first for a path
// wins, and Master is another name for ControlPlane in a group's role but not in an asset's.
func filesFor(role v1alpha2.InstanceGroupRole, assets []v1alpha2.FileAssetSpec, paths []string) files {
	if isControlPlane(role) {
		role = "ControlPlane"
	}
	found := files{}
	for _, a := range slices.Backward(assets) {
		if at := assetPath(a); (len(a.Roles) == 0 || slices.Contains(a.Roles, role)) && slices.Contains(paths, at) {
			found[at] = assetContent(a)
		}
	}
	return found
}

func (f files) digests() issuer.Files {
	digests := issuer.Files{}
	for at, content := range f {
		digests[at] = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSpace(content))))
	}
	return digests
}

// serverFiles returns the files at these paths that the Cluster gives the control plane, and those of each group that runs an API server.
func (m *Manifest) serverFiles(paths ...string) (cluster files, groups map[string]files) {
	assets := m.cluster.Spec.FileAssets
	groups = map[string]files{}
	for _, g := range m.groups {
		if runsAPIServer(g.Spec.Role) {
			groups[g.Name] = filesFor(g.Spec.Role, slices.Concat(g.Spec.FileAssets, assets), paths)
		}
	}
	return filesFor("ControlPlane", assets, paths), groups
}

// sameOnEveryServer returns the content of a file, if file assets give every API server the same.
func (m *Manifest) sameOnEveryServer(path string) (content string, ok bool) {
	cluster, groups := m.serverFiles(path)
	all := slices.Collect(maps.Values(groups))
	if len(all) == 0 {
		all = []files{cluster}
	}
	content = all[0][path]
	return content, content != "" && !slices.ContainsFunc(all, func(f files) bool { return f[path] != content })
}

// describeFiles fills in the files that the cluster's keys and audit policy are read from.
func (m *Manifest) describeFiles(c *issuer.Cluster) {
	cluster, groups := m.serverFiles(append([]string{c.SigningKeyFile, c.AuditPolicyFile}, c.KeyFiles...)...)
	c.Files, c.GroupFiles = cluster.digests(), map[string]issuer.Files{}
	for name, f := range groups {
		c.GroupFiles[name] = f.digests()
	}
}
