package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/manifest"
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
	sources, err := manifest.Load(files, cmd.InOrStdin())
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
