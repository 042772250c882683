package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// The lab's own addresses on the bridge that is the cluster's VPC.
const (
	gatewayIP  = "172.20.0.1"
	balancerIP = "172.20.0.2"
	serviceIP  = "100.64.0.1" // of the Service default/kubernetes

	awsAddress      = gatewayIP + ":4566"
	etcdURL         = "http://" + gatewayIP + ":2379"
	registryAddress = gatewayIP + ":5000"

	// AWSEndpoint serves every AWS service, to pods too.
	AWSEndpoint = "http://" + awsAddress

	resolvConf = "nameserver " + gatewayIP + "\n"
)

const hostScript = `
mkdir "$1"
mount -t tmpfs tmpfs "$1"
printf %s "$2" >"$1/resolv.conf"
mount --bind "$1/resolv.conf" /etc/resolv.conf
hostname lab
ip link set lo up
ip link add vpc type bridge
ip link set vpc address 02:00:00:00:00:01 up
ip address add ` + gatewayIP + `/16 dev vpc
ip address add ` + balancerIP + `/32 dev vpc
ip address add ` + serviceIP + `/32 dev vpc
echo 1 >/proc/sys/net/ipv4/ip_forward
`

func (l *Lab) setUpHost(ctx context.Context) error {
	// When real root starts the lab, the host's cgroups would be writable from here.
	if err := unix.MountSetattr(unix.AT_FDCWD, "/sys", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("making /sys read-only, which needs Linux 5.12: %w", err)
	}
	if err := l.script(ctx, hostScript, l.work, resolvConf); err != nil {
		return err
	}
	version, err := run(ctx, "", l.tools["kops"], "version", "--short")
	if err != nil {
		return err
	}
	return errors.Join(l.setEnvironment(strings.TrimSpace(version)), l.serveDNS())
}

// setEnvironment replaces the caller's AWS, kOps and proxy settings with the lab's.
func (l *Lab) setEnvironment(kopsVersion string) error {
	var errs []error
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		family, _, _ := strings.Cut(name, "_")
		if family == "AWS" || family == "S3" || family == "KOPS" || family == "KUBERNETES" ||
			strings.HasPrefix(name, "ISSUER_MIGRATE_") || strings.HasSuffix(strings.ToLower(name), "_proxy") {
			errs = append(errs, os.Unsetenv(name))
		}
	}
	environment := map[string]string{
		"KUBECONFIG":    filepath.Join(l.work, "kubeconfig"),
		"KUBECACHEDIR":  filepath.Join(l.work, "kubecache"),
		"SSL_CERT_FILE": filepath.Join(l.work, "web-ca.crt"),

		"KOPS_CLUSTER_NAME": ClusterName,
		"KOPS_STATE_STORE":  "s3://" + stateBucket,
		"KOPS_BASE_URL":     assetsURL + "/kops/" + kopsVersion,

		"AWS_ENDPOINT_URL":            AWSEndpoint,
		"AWS_REGION":                  Region,
		"AWS_ACCESS_KEY_ID":           "lab",
		"AWS_SECRET_ACCESS_KEY":       "lab",
		"AWS_CONFIG_FILE":             os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED":   "true",
		"S3_ENDPOINT":                 AWSEndpoint,
		"S3_REGION":                   Region,
		"S3_ACCESS_KEY_ID":            "lab",
		"S3_SECRET_ACCESS_KEY":        "lab",

		"ISSUER_MIGRATE_OWNER":  "kops",
		"ISSUER_MIGRATE_SOAK":   "10s",
		"ISSUER_MIGRATE_WINDOW": "10s",
		"ISSUER_MIGRATE_SETTLE": (2 * shutdownDelay).String(),

		"LAB_DISCOVERY_STORE": DiscoveryStore,
		"LAB_IMAGE":           BusyboxImage,
	}
	if !l.options.KopsPace {
		environment["ISSUER_MIGRATE_ROLL_ARG"] = strings.Join(RollArgs(), " ")
	}
	if l.options.Kops != "" {
		environment["PATH"] = filepath.Dir(l.tools["kops"]) + ":" + os.Getenv("PATH")
	}
	if l.options.APIServerGroup {
		environment["KOPS_FEATURE_FLAGS"] = "+APIServerNodes"
	}
	for name, value := range environment {
		errs = append(errs, os.Setenv(name, value))
	}
	return errors.Join(errs...)
}

// serveDNS gives the API's names their addresses, if the cluster has DNS, and every other name that of the AWS front.
// So any bucket or CDN name works, from pods too.
func (l *Lab) serveDNS() error {
	conn, err := net.ListenPacket("udp", gatewayIP+":53")
	if err != nil {
		return err
	}
	go func() {
		buffer := make([]byte, 1500)
		for {
			n, peer, err := conn.ReadFrom(buffer)
			if err != nil {
				l.fail(err)
				return
			}
			if reply, err := l.answerDNS(buffer[:n]); err == nil {
				_, _ = conn.WriteTo(reply, peer) // the client asks again
			}
		}
	}()
	return nil
}

func (l *Lab) answerDNS(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	m.Response, m.Authoritative, m.RecursionAvailable, m.Additionals = true, true, true, nil
	for _, q := range m.Questions {
		address := gatewayIP
		switch name := q.Name.String(); {
		case name == "api."+ClusterName+".", name == "api.internal."+ClusterName+".":
			address = balancerIP
			if !l.options.DNS {
				m.RCode = dnsmessage.RCodeNameError
			}
		case strings.HasSuffix(name, ".elb.amazonaws.com."):
			address = balancerIP
		case strings.HasPrefix(name, "kubernetes.default."):
			address = serviceIP
		}
		if q.Type != dnsmessage.TypeA || m.RCode != dnsmessage.RCodeSuccess {
			continue
		}
		m.Answers = append(m.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
			Body:   &dnsmessage.AResource{A: [4]byte(net.ParseIP(address).To4())},
		})
	}
	return m.Pack()
}

// serve answers HTTP on the listener for as long as the lab runs.
func (l *Lab) serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ErrorLog: l.log, ReadHeaderTimeout: time.Minute}
	go func() { l.fail(server.Serve(listener)) }()
}

func (l *Lab) listenAndServe(address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		l.serve(listener, handler)
	}
	return err
}
