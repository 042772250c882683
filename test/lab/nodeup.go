package lab

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"
)

var errConfigChanged = errors.New("the hash of its nodeup configuration is not the one in its user data")

// nodeupConfig reads what kops wrote for an instance's group, and checks it against the user data as nodeup does.
func (l *Lab) nodeupConfig(ctx context.Context, instance Instance) (*nodeup.Config, error) {
	data, err := l.readState(ctx, fmt.Sprintf("igconfig/%s/%s/nodeupconfig.yaml", instance.Role, instance.Group))
	if err != nil {
		return nil, err
	}
	attribute, err := ec2.NewFromConfig(l.moto).DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
		InstanceId: &instance.ID, Attribute: ec2types.InstanceAttributeNameUserData,
	})
	if err != nil {
		return nil, err
	}
	userData, err := base64.StdEncoding.DecodeString(*attribute.UserData.Value)
	if err != nil {
		return nil, err
	}
	bootConfig, err := bootConfigOf(userData)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256(data)
	if !strings.Contains(string(bootConfig), "NodeupConfigHash: "+base64.StdEncoding.EncodeToString(hash[:])) {
		return nil, errConfigChanged
	}
	config := &nodeup.Config{}
	return config, yaml.Unmarshal(data, config)
}

var compressedBootConfig = regexp.MustCompile(`echo "(\S+)" \| base64 -d \| gzip -d > conf/kube_env.yaml`)

// bootConfigOf returns text that has nodeup's boot configuration in it, which compressUserData packs into one word.
func bootConfigOf(userData []byte) ([]byte, error) {
	match := compressedBootConfig.FindSubmatch(userData)
	if match == nil {
		return userData, nil
	}
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(match[1])))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unpacked)
}

// disk writes a machine's /etc and /srv. It keeps the errors for the end, so that the list of files reads as one.
type disk struct {
	root string
	ca   *authority
	err  error
}

func (d *disk) check(err error) { d.err = errors.Join(d.err, err) }

// place returns where a path of the machine is kept, and makes its folder.
func (d *disk) place(path string) string {
	path = filepath.Join(d.root, path)
	d.check(os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (d *disk) write(path string, data []byte) { d.check(os.WriteFile(d.place(path), data, 0o644)) }

func (d *disk) render(path, template string, data any) {
	text, err := render(template, data)
	d.check(err)
	d.write(path, []byte(text))
}

// certificate writes PATH.crt and PATH.key.
func (d *disk) certificate(path, user, group string, names ...string) {
	pair, err := d.ca.issue(user, group, names...)
	d.check(err)
	d.write(path+".crt", pair.certificate)
	d.write(path+".key", pair.key)
}

func (d *disk) kubeconfig(path, user, group string) {
	data, err := d.ca.kubeconfig(internalURL, user, group)
	d.check(err)
	d.write(path, data)
}

func (d *disk) staticPod(pod *corev1.Pod) {
	data, err := yaml.Marshal(pod)
	d.check(err)
	d.write("/etc/kubernetes/manifests/"+pod.Name+".manifest", data)
}

// provision writes everything that a machine boots from.
func (l *Lab) provision(ctx context.Context, m *machine, config *nodeup.Config) error {
	d := &disk{root: l.diskOf(m), ca: l.ca}
	d.write("/etc/hosts", []byte("127.0.0.1 localhost\n"+m.IP+" "+m.ID+"\n"+balancerIP+" api.internal."+ClusterName+"\n"))
	d.write("/etc/resolv.conf", []byte(resolvConf))
	d.write("/etc/passwd", []byte("root:x:0:0::/run:/bin/sh\n"))
	d.write("/etc/group", []byte("root:x:0:\n"))
	d.write("/etc/machine-id", fmt.Appendf(nil, "%032x\n", m.number))
	d.write("/etc/os-release", []byte("PRETTY_NAME=\"issuer-migrate lab\"\n"))
	d.write("/etc/lab/pod-cidr", []byte(m.podCIDR()))
	d.write("/etc/lab/kubelet-root", []byte(cmp.Or(config.KubeletConfig.RootDir, "/var/lib/kubelet")+"\n"))
	d.write("/etc/lab/busybox-names", []byte(BusyboxImage+" "+strings.Join(upstreamBusybox, " ")+"\n"))
	for name, path := range l.tools {
		d.check(os.Symlink(path, d.place("/etc/lab/bin/"+name)))
	}
	d.check(os.Symlink(filepath.Join(os.Getenv(programsVariable), "calico"), d.place("/etc/lab/bin/calico")))
	for _, applet := range []string{"mount", "umount"} { // kubelet runs these
		d.check(os.Symlink(l.tools["busybox"], d.place("/etc/lab/bin/"+applet)))
	}

	d.render("/etc/containerd/config.toml", "containerd.toml", map[string]string{
		"Pause": Image("pause"), "Registry": registryName, "RegistryAddress": registryAddress,
	})
	var taints []corev1.Taint
	for _, taint := range config.KubeletConfig.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	d.render("/etc/kubernetes/kubelet.yaml", "kubelet.yaml", map[string]any{
		"ID": m.ID, "Zone": m.Zone, "Taints": taints, "DNS": gatewayIP, "Kops": config.KubeletConfig,
	})
	d.write(caFile, l.ca.pem())
	d.certificate("/etc/kubernetes/kubelet", m.ID, "", m.ID, m.IP)
	d.kubeconfig("/etc/kubernetes/kubelet.kubeconfig", "system:node:"+m.ID, "system:nodes")
	d.staticPod(kubeProxyPod())
	for _, asset := range config.FileAssets {
		if asset.Name == "" {
			continue // kOps' own configuration of the scheduler, which the lab starts with flags
		}
		path := cmp.Or(asset.Path, "/srv/kubernetes/assets/"+asset.Name)
		if asset.IsBase64 || !hasAnyPrefix(path, "/etc/", "/srv/") {
			d.check(fmt.Errorf("the file asset %s: the lab writes only plain text below /etc and /srv", asset.Name))
			continue
		}
		d.write(path, []byte(asset.Content))
	}

	if l.options.Addons {
		l.provisionInstanceRole(ctx, d, m)
	}
	if m.Role != RoleNode {
		pair, _, err := l.keystore(ctx, "service-account", config.KeypairIDs["service-account"])
		d.check(err)
		d.write(signingKeyFile, pair.key)
		l.provisionAPIServer(d, m, config)
	}
	if m.Role == RoleControlPlane {
		l.provisionControllers(d)
		// The cloud controller and kops-controller mount these.
		d.write("/etc/kubernetes/cloud.config", []byte("[global]\n"))
		d.write("/etc/kubernetes/kops-controller/kubernetes-ca.crt", l.ca.pem())
	}
	return d.err
}
