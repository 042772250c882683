package cli

import (
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
)

func addFiles(cmd *cobra.Command, files *[]string, usage string) {
	cmd.Flags().StringArrayVarP(files, "filename", "f", nil, usage)
}

var errNoFile = errors.New("no manifest: give -f FILE")

// readManifest finds the Cluster in the files. $KOPS_CLUSTER_NAME only chooses
// among several: a shell that is set up for one cluster can still plan another offline.
func readManifest(cmd *cobra.Command, files []string, name string) (*manifest.Manifest, error) {
	if len(files) == 0 {
		return nil, errNoFile
	}
	stdin := cmd.InOrStdin()
	if slices.Contains(files, "-") {
		reader := interruptible(cmd.Context(), stdin)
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

// offlineCluster returns the manifest's cluster, with --state among its state stores as in a live run.
func (s *settings) offlineCluster(m *manifest.Manifest) issuer.Cluster {
	c := m.Cluster()
	if state := s.config.Kops.State; state != "" {
		c.StateStores = append(c.StateStores, state)
	}
	return c
}
