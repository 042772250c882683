package cli

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"issuer-migrate/internal/manifest"
)

var errNoFile = errors.New("no manifest: give -f FILE")

// readManifest finds the Cluster in the files. $KOPS_CLUSTER_NAME only chooses
// among several: a shell that is set up for one cluster can still plan another offline.
func (in *invocation) readManifest(files []string, name string) (*manifest.Manifest, error) {
	if len(files) == 0 {
		return nil, errNoFile
	}
	stdin := in.cmd.InOrStdin()
	if slices.Contains(files, "-") {
		reader := interruptible(in.cmd.Context(), stdin)
		defer func() { _ = reader.Close() }() // only read
		stdin = reader
	}
	sources, err := manifest.Load(files, stdin)
	if err != nil {
		return nil, err
	}
	m, err := manifest.Parse(sources, name)
	if ambient := os.Getenv("KOPS_CLUSTER_NAME"); err != nil && name == "" && ambient != "" {
		if chosen, second := manifest.Parse(sources, ambient); second == nil {
			return chosen, nil
		}
	}
	return m, err
}

// readLiveManifest reads the manifest of a command that also looks at the cluster, and makes sure that they are the same one.
func (in *invocation) readLiveManifest() (*manifest.Manifest, error) {
	m, err := in.readManifest(in.files, cmp.Or(in.config.Kops.Name, os.Getenv("KOPS_CLUSTER_NAME")))
	if err == nil {
		in.config.Kops.Name = m.Cluster().Name
	}
	return m, err
}
