package lab

import (
	"bytes"
	"context"
	"crypto"
	"embed"
	"fmt"
	"io"
	"path"
	"strings"
	"text/template"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	route53types "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"sigs.k8s.io/yaml"
)

//go:embed files
var files embed.FS

var templates = template.Must(template.ParseFS(files, "files/*")).Option("missingkey=error")

func render(name string, data any) (string, error) {
	var text bytes.Buffer
	err := templates.ExecuteTemplate(&text, name, data)
	return text.String(), err
}

// RollArgs are the flags that take the idle time out of `kops rolling-update cluster`.
func RollArgs() []string {
	return []string{
		"--control-plane-interval=0s", "--node-interval=0s", "--post-drain-delay=0s",
		"--validate-count=1", "--validation-timeout=2m",
	}
}

// createCluster lets kops create the cluster, and takes its authority from the keystore.
func (l *Lab) createCluster(ctx context.Context) error {
	manifest, err := l.manifest(ctx)
	if err != nil {
		return err
	}
	if _, err := run(ctx, manifest, "kops", "create", "-f", "-"); err != nil {
		return err
	}
	if _, err := run(ctx, "", "kops", "update", "cluster", "--yes", "--create-kube-config=false"); err != nil {
		return err
	}

	pair, key, err := l.keystore(ctx, "kubernetes-ca", "")
	if err != nil {
		return err
	}
	certificates, err := cert.ParseCertsPEM(pair.certificate)
	if err != nil {
		return err
	}
	l.ca = &authority{certificates[0], key}
	return nil
}

// createZone makes the DNS shape's zone, which is private since `kops update` would look a public one up.
func (l *Lab) createZone(ctx context.Context) (id string, err error) {
	if !l.options.DNS {
		return "", nil
	}
	zone, err := route53.NewFromConfig(l.moto).CreateHostedZone(ctx, &route53.CreateHostedZoneInput{
		Name:             aws.String(ClusterName),
		CallerReference:  aws.String("lab"),
		HostedZoneConfig: &route53types.HostedZoneConfig{Comment: aws.String("lab"), PrivateZone: true},
		VPC:              &route53types.VPC{VPCId: aws.String("vpc-0"), VPCRegion: Region},
	})
	if err != nil {
		return "", err
	}
	return path.Base(*zone.HostedZone.Id), nil
}

func (l *Lab) manifest(ctx context.Context) (string, error) {
	dnsZone, err := l.createZone(ctx)
	if err != nil {
		return "", err
	}
	version, err := run(ctx, "", l.tools["kube-apiserver"], "--version")
	if err != nil {
		return "", err
	}
	version, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimSpace(version), "Kubernetes v"), "-")

	type group struct {
		Name, Role, Zone string
		Min, Max         int
	}
	zones := []string{Region + "a", Region + "b", Region + "c"}
	if l.options.SingleControlPlane {
		zones = zones[:1]
	}
	groups := []group{{"nodes", "Node", zones[0], 2, 2}}
	for _, zone := range zones {
		groups = append(groups, group{"control-plane-" + zone, "Master", zone, 1, 1})
	}
	if l.options.APIServerGroup {
		groups = append(groups, group{"apiservers", "APIServer", zones[0], 1, 1})
	}
	if l.options.Production {
		groups = append(groups, group{AutoscaledGroup, "Node", zones[len(zones)-1], 0, autoscaledMax})
	}
	store := ""
	if l.options.IRSA {
		store = LegacyStore
	}
	manifest, err := render("cluster.yaml", map[string]any{
		"Name": ClusterName, "Zone": dnsZone, "Assets": assetsURL, "StateStore": "s3://" + stateBucket,
		"EtcdClusters": []string{"main", "events"}, "Groups": groups,
		"Kubernetes": version, "AuditLog": l.options.AuditLog, "DiscoveryStore": store,
		"GroupLabel": l.options.GroupLabel, "Production": l.options.Production,
	})
	if err != nil || l.options.Spec == "" {
		return manifest, err
	}
	cluster, rest, _ := strings.Cut(manifest, "\n---\n")
	cluster, err = MergeSpec(cluster, l.options.Spec)
	return cluster + "---\n" + rest, err
}

// MergeSpec merges YAML into the spec of a Cluster document. Lists are replaced, and null removes a field.
func MergeSpec(cluster, spec string) (string, error) {
	document, err := yaml.YAMLToJSON([]byte(cluster))
	if err != nil {
		return "", err
	}
	patch, err := yaml.YAMLToJSON([]byte(spec))
	if err != nil {
		return "", err
	}
	if document, err = jsonpatch.MergePatch(document, fmt.Appendf(nil, `{"spec":%s}`, patch)); err != nil {
		return "", err
	}
	merged, err := yaml.JSONToYAML(document)
	return string(merged), err
}

// readState returns a file of the cluster's folder in the state store.
func (l *Lab) readState(ctx context.Context, name string) ([]byte, error) {
	object, err := s3.NewFromConfig(l.moto).GetObject(ctx, &s3.GetObjectInput{
		Bucket: aws.String(stateBucket), Key: aws.String(ClusterName + "/" + name),
	}, func(o *s3.Options) { o.DisableLogOutputChecksumValidationSkipped = true })
	if err != nil {
		return nil, fmt.Errorf("reading %s from the state store: %w", name, err)
	}
	defer func() { _ = object.Body.Close() }()
	return io.ReadAll(object.Body)
}

// keystore returns one of kOps' keypairs: that with the given id, or else the primary one.
func (l *Lab) keystore(ctx context.Context, name, id string) (keypair, crypto.Signer, error) {
	data, err := l.readState(ctx, "pki/private/"+name+"/keyset.yaml")
	if err != nil {
		return keypair{}, nil, err
	}
	var keyset v1alpha2.Keyset
	if err := yaml.Unmarshal(data, &keyset); err != nil {
		return keypair{}, nil, err
	}
	if id == "" {
		id = keyset.Spec.PrimaryID
	}
	for _, item := range keyset.Spec.Keys {
		if item.Id != id {
			continue
		}
		key, err := keyutil.ParsePrivateKeyPEM(item.PrivateMaterial)
		if err != nil {
			return keypair{}, nil, err
		}
		return keypair{item.PublicMaterial, item.PrivateMaterial}, key.(crypto.Signer), nil
	}
	return keypair{}, nil, fmt.Errorf("kOps' keyset %s has no key %s", name, id)
}
