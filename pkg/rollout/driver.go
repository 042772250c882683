package rollout

import (
	"context"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// driver tells what the servers alone don't: what a new one would boot with.
type driver interface {
	// look reads the specs anew, and specs returns what was read.
	look(ctx context.Context) error
	specs(servers []issuer.Server) Specs
	assignGroups(ctx context.Context, servers []issuer.Server)
	// fullyApplied reports whether the spec in hand is known to be the cluster's, and applied in full.
	fullyApplied(ctx context.Context) bool
}

// kopsDriver reads kOps' state.
type kopsDriver struct {
	o       *observer
	spec    kops.Spec
	applied issuer.Cluster
	groups  kops.Groups
	// keys are read only in a rotation.
	keys kops.Keys
	// pending is kops' preview of the spec with this revision.
	pending         kops.Pending
	pendingRevision string
	pendingAt       time.Time
}

func (d *kopsDriver) look(ctx context.Context) error {
	err := retry(ctx, d.o, "read the cluster's spec", func(ctx context.Context) error {
		spec, err := d.o.Kops.Spec(ctx)
		if err != nil {
			return err
		}
		if d.applied, err = d.o.Kops.Applied(ctx); err != nil {
			return err
		}
		d.o.locate(ctx, &spec.Cluster)
		if d.spec = spec; d.o.file != nil {
			d.o.file.KopsVersion = spec.Cluster.KopsVersion
		}
		d.assignGroups(ctx, d.o.servers)
		return nil
	})
	if err != nil {
		return err
	}
	return d.lookAtKeys(ctx)
}

// lookAtKeys reads the keys anew, in a rotation.
func (d *kopsDriver) lookAtKeys(ctx context.Context) error {
	r := d.o.record.Rotation
	if r == nil {
		return nil
	}
	err := d.readKeys(ctx)
	r.Learn(d.keys.Keyset)
	return err
}

func (d *kopsDriver) readKeys(ctx context.Context) error {
	keys, err := fetch(ctx, d.o, "read kOps' signing keys", func(ctx context.Context) (kops.Keys, error) { return d.o.Boot.Keys(ctx, d.spec.Cluster) })
	if err != nil {
		return err
	}
	if !sameKeyset(keys.Keyset, d.keys.Keyset) {
		d.pendingAt = time.Time{}
	}
	d.keys = keys
	return nil
}

func sameKeyset(a, b []issuer.Key) bool {
	return slices.EqualFunc(a, b, func(a, b issuer.Key) bool {
		return a.ID == b.ID && a.Primary == b.Primary && a.Distrusted == b.Distrusted
	})
}

// unchanged reports whether kOps' state is still the one in hand.
func (d *kopsDriver) unchanged(ctx context.Context) (bool, error) {
	now, err := d.o.Kops.Spec(ctx)
	if err != nil || now.Revision != d.spec.Revision || d.o.record.Rotation == nil {
		return now.Revision == d.spec.Revision, err
	}
	keyset, err := d.o.Boot.Keypairs(ctx)
	return sameKeyset(keyset, d.keys.Keyset), err
}

func (d *kopsDriver) specs(servers []issuer.Server) Specs {
	return Specs{Stored: true, Spec: d.spec.Cluster, Applied: d.applied, Keys: d.keys, Ungrouped: d.groups.Unassigned(servers)}
}

func (d *kopsDriver) assignGroups(ctx context.Context, servers []issuer.Server) {
	d.groups.Assign(ctx, d.o.Kops.Instances, d.spec.Cluster, servers, d.o.Clock.Now())
}

func (d *kopsDriver) fullyApplied(ctx context.Context) bool {
	if same, err := d.unchanged(ctx); err != nil || !same {
		return false
	}
	pending, err := d.preview(ctx)
	return err == nil && len(pending.Issuer) == 0
}

// previewLife is how long a preview is relied on. AWS can drift while the spec stays the same.
const previewLife = 2 * time.Minute

// preview returns what `kops update` would change, asking kops unless that is known.
func (d *kopsDriver) preview(ctx context.Context) (kops.Pending, error) {
	if d.o.owner() == OwnerTerraform {
		return kops.Pending{}, nil // nothing is pending for us to apply
	}
	if d.pendingRevision == d.spec.Revision && d.o.Clock.Now().Sub(d.pendingAt) < previewLife {
		return d.pending, nil
	}
	d.o.say("asking kops what is pending")
	m, c := d.o.record.Migration, d.spec.Cluster
	pending, err := fetch(ctx, d.o, "preview `kops update`", func(ctx context.Context) (kops.Pending, error) {
		return d.o.Kops.Pending(ctx, c, d.o.snapshot().keepsRoles(m.StageOf(c.Issuers())))
	})
	if pending = d.o.move().sortPending(pending); err == nil {
		d.remember(pending)
	}
	return pending, err
}

func (d *kopsDriver) remember(pending kops.Pending) {
	d.pending, d.pendingRevision, d.pendingAt = pending, d.spec.Revision, d.o.Clock.Now()
}

// serverDriver works without kops. It takes the issuers from the servers, and
// the rest of the manifest from the user's file if there is one.
type serverDriver struct{ o *observer }

func (serverDriver) look(context.Context) error                    { return nil }
func (serverDriver) assignGroups(context.Context, []issuer.Server) {}
func (serverDriver) fullyApplied(context.Context) bool             { return false }

func (d serverDriver) specs(servers []issuer.Server) Specs {
	c := issuer.Cluster{Name: d.o.config.Kops.Name, Region: d.o.config.AWS.Region}
	// Of servers that differ, the one that accepts most tells most.
	var fullest issuer.Server
	for _, s := range servers {
		if len(s.Issuers) > len(fullest.Issuers) {
			fullest = s
		}
		if i := slices.IndexFunc(s.Issuers, func(name string) bool { return strings.HasPrefix(name, "https://api.internal.") }); i >= 0 {
			c.DefaultIssuer = s.Issuers[i]
		}
	}
	c.KubernetesVersion, c.APIAudiences = fullest.Version, fullest.Audiences
	if d.o.file != nil {
		c = *d.o.file
		c.Groups = nil
	}
	if signer := fullest.Issuers.Signer(); signer != "" {
		if signer != c.Issuers().Signer() {
			c.Fields.Discovery = nil
		}
		c.Fields.Issuer, c.Fields.Additional = signer, fullest.Issuers[1:]
	}
	return Specs{Spec: c, Applied: c}
}
