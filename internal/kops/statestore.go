package kops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/kops/util/pkg/vfs"

	"issuer-migrate/pkg/issuer"
)

// completedSpec is the spec as the last `kops update` wrote it out.
const completedSpec = "cluster-completed.spec"

// nodeupConfig is the file that a new API server of the group boots from.
func nodeupConfig(g issuer.Group) string {
	role := "apiserver"
	if g.ControlPlane {
		role = "control-plane"
	}
	return "igconfig/" + role + "/" + g.Name + "/nodeupconfig.yaml"
}

// readFile returns a file of the cluster's state, or an error that is fs.ErrNotExist.
type readFile func(name string) (string, error)

const stateTimeout = 2 * time.Minute

// stateStore reads the files that no kops command prints. It uses kOps' own
// library, so it reaches any store that kops reaches, with the same settings.
func stateStore(ctx context.Context, cluster issuer.Cluster) readFile {
	stores := vfs.NewVFSContext()
	return func(name string) (string, error) {
		if len(cluster.StateStores) == 0 {
			return "", errors.New("the cluster's spec has no configBase")
		}
		base, err := stores.BuildVfsPath(cluster.StateStores[0])
		if err != nil {
			return "", fmt.Errorf("opening kOps' state store: %w", err)
		}
		ctx, cancel := context.WithTimeout(ctx, stateTimeout)
		defer cancel()
		path := base.Join(name)
		data, err := path.ReadFile(ctx)
		if err != nil {
			return "", fmt.Errorf("reading %s: %w", path.Path(), err)
		}
		return string(data), nil
	}
}
