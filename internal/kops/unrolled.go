package kops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// Unrolled is an instance of an API-server group that kOps would replace in a rolling update.
type Unrolled struct {
	Group string
	// Name is that of its Node or, if it has none, its ID.
	Name string
	// OtherIssuers is true if its server shows other issuers than the applied
	// spec. That explains the update, but doesn't rule out a second reason.
	OtherIssuers bool
}

// Unrolled lists, in order, the instances of API-server groups that need an update, those in a warm pool too.
func (l Listing) Unrolled(cluster issuer.Cluster, servers []issuer.Server, applied issuer.Issuers) []Unrolled {
	var unrolled []Unrolled
	for _, in := range l.Instances {
		if in.Status == upToDate {
			continue
		}
		name := cmp.Or(in.Node, in.ID)
		var server issuer.Server
		if i := slices.IndexFunc(servers, func(s issuer.Server) bool { return s.Node == name }); i >= 0 {
			server = servers[i]
		}
		group := groupNamed(in.CloudGroup, cluster, server.Group)
		if group == "" && server.Node == "" {
			continue
		}
		unrolled = append(unrolled, Unrolled{
			Group: cmp.Or(group, in.CloudGroup), Name: name, OtherIssuers: len(server.Issuers) > 0 && !server.Issuers.Equivalent(applied),
		})
	}
	slices.SortFunc(unrolled, func(a, b Unrolled) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name)) })
	return unrolled
}

// BootDigest sums up what a new API server gets, but for the fields of a
// migration: the applied spec, and each group's spec and nodeup configuration.
// While it is as it was when no instance needed an update, any that needs one
// does so because of the migration, or because a person or add-on marked its Node.
func (k *CLI) BootDigest(ctx context.Context, spec Spec) (string, error) {
	return issuerValues.digestBesides(ctx, spec)
}

// BootDigestBesidesKeys is BootDigest for a rotation: it has the issuers, but neither the keys nor the temporary audit log.
func (k *CLI) BootDigestBesidesKeys(ctx context.Context, spec Spec) (string, error) {
	return keyValues.digestBesides(ctx, spec)
}

func (own ownValues) digestBesides(ctx context.Context, spec Spec) (string, error) {
	files, values := []string{completedSpec}, []any{}
	for _, g := range spec.Cluster.Groups {
		if g.APIServer {
			files, values = append(files, nodeupConfig(g)), append(values, spec.Manifest.GroupSpec(g.Name))
		}
	}
	read := stateStore(ctx, spec.Cluster)
	for _, name := range files {
		text, err := read(name)
		if errors.Is(err, fs.ErrNotExist) && name != completedSpec {
			continue // no update has made this group yet
		} else if err != nil {
			return "", err
		}
		cluster, rest, err := own.split(text)
		if err != nil {
			return "", fmt.Errorf("reading %s in kOps' state store: %w", name, err)
		}
		values = append(values, cluster.BesidesFields(), rest)
	}
	sum := sha256.New()
	err := json.NewEncoder(sum).Encode(values)
	return fmt.Sprintf("%x", sum.Sum(nil)[:12]), err
}
