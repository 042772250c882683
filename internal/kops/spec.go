package kops

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
)

// Spec is the Cluster and its instance groups as they stand in the state store.
type Spec struct {
	Cluster issuer.Cluster
	// Revision differs between any two specs that differ.
	Revision string
	// Manifest is the text that it was read from.
	Manifest *manifest.Manifest
}

// ErrChanged is returned when someone else has edited the spec.
var ErrChanged = errors.New("the spec was edited by someone else")

// Spec reads the spec, which need not have been applied.
func (k *CLI) Spec(ctx context.Context) (Spec, error) {
	out, err := k.read(ctx, "get", "all", "-o", "yaml")
	if err != nil {
		return Spec{}, err
	}
	m, err := manifest.Parse([]manifest.Source{{Name: k.Name + ".yaml", Data: out}}, k.Name)
	if err != nil {
		return Spec{}, fmt.Errorf("reading the output of `%s`: %w", k.Command("get", "all", "-o", "yaml"), err)
	}
	cluster := m.Cluster()
	// Only there does the version bear on a store's URL, and it costs a call.
	if cluster.IPv6Only || strings.HasPrefix(cluster.Region, "cn-") {
		if cluster.KopsVersion, err = k.version(ctx); err != nil {
			return Spec{}, err
		}
	}
	return Spec{Cluster: cluster, Revision: fmt.Sprintf("%x", sha256.Sum256(out)), Manifest: m}, nil
}

// Applied reads the spec that the last `kops update` wrote out, with kOps' defaults filled in.
func (k *CLI) Applied(ctx context.Context) (issuer.Cluster, error) {
	out, err := k.read(ctx, "get", "cluster", "--full", "-o", "yaml")
	if err != nil {
		return issuer.Cluster{}, err
	}
	c, err := manifest.ParseApplied(out)
	if err != nil {
		return issuer.Cluster{}, fmt.Errorf("reading the output of `%s`: %w", k.Command("get", "cluster", "--full", "-o", "yaml"), err)
	}
	return c, nil
}

// Write sets the fields in the spec, provided that it still is base. `kops
// replace` has no compare-and-swap, so the spec is read just before and just
// after; an edit that lands in the second between the first two is lost.
func (k *CLI) Write(ctx context.Context, base Spec, fields issuer.Fields) (Spec, error) {
	edited, err := base.Manifest.With(fields)
	if err != nil {
		return Spec{}, err
	}
	return k.replace(ctx, base, edited, func(s Spec) bool {
		return manifest.SameBesidesFields(base.Manifest, s.Manifest) && s.Cluster.Fields.Equal(fields)
	})
}

func (k *CLI) replace(ctx context.Context, base Spec, edited *manifest.Manifest, isEdited func(Spec) bool) (Spec, error) {
	switch now, err := k.Spec(ctx); {
	case err != nil:
		return Spec{}, err
	case isEdited(now):
		return now, nil // an earlier attempt got through
	case now.Revision != base.Revision:
		return Spec{}, ErrChanged
	}
	// The Cluster is the first document. The instance groups are not written.
	cluster, _, _ := bytes.Cut(edited.Source().Data, []byte("\n---\n"))
	if _, err := k.bounded(ctx, call{args: []string{"replace", "-f", "-"}, stdin: cluster}); err != nil {
		return Spec{}, err
	}
	written, err := k.Spec(ctx)
	if err != nil {
		return Spec{}, err
	}
	if !isEdited(written) {
		return Spec{}, ErrChanged
	}
	return written, nil
}

// Versions returns the binary's version, and the version that last updated the
// cluster. The latter is a sentence of kops' own where it couldn't tell.
func (k *CLI) Versions(ctx context.Context) (binary, cluster string, err error) {
	out, err := k.read(ctx, "version", "--short", "--server")
	if err != nil {
		// A kops from before --server can still tell its own.
		binary, err = k.version(ctx)
		return binary, "", err
	}
	binary, cluster, _ = strings.Cut(strings.TrimSpace(string(out)), "\n")
	return binary, strings.TrimSpace(cluster), nil
}

func (k *CLI) version(ctx context.Context) (string, error) {
	out, err := k.read(ctx, "version", "--short")
	return strings.TrimSpace(string(out)), err
}

// CA returns the cluster's CA certificates. kops gives them out only in a
// kubeconfig, which without --admin has no credentials.
func (k *CLI) CA(ctx context.Context) ([]byte, error) {
	dir, err := os.MkdirTemp("", "issuer-migrate-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "kubeconfig")
	export := call{args: []string{"export", "kubeconfig", "--internal", "--kubeconfig", path}, env: []string{"KUBECONFIG=" + path}}
	if _, err := k.bounded(ctx, export); err != nil {
		return nil, err
	}
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig that kops exported: %w", err)
	}
	cluster := config.Clusters[k.Name]
	if cluster == nil || len(cluster.CertificateAuthorityData) == 0 {
		return nil, fmt.Errorf("the kubeconfig that kops exported has no CA certificate for %s", k.Name)
	}
	return cluster.CertificateAuthorityData, nil
}
