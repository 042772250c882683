//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/test/lab"
)

// askWhoIAm knows nothing of roles or tokens. Debian's boto3 has no setting for an endpoint, so a hook sends it to the emulated AWS.
const askWhoIAm = `
import boto3, os, time
boto3.setup_default_session()
boto3.DEFAULT_SESSION.events.register("before-send", lambda request, **_: setattr(request, "url", os.environ["LAB_AWS"]))
while True:
    try:
        print(boto3.client("sts").get_caller_identity()["Arn"], flush=True)
    except Exception as e:
        print(type(e).__name__, e, flush=True)
    time.sleep(2)
`

const boto3Workload = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: billing, namespace: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing, namespace: shop}
spec:
  selector: {matchLabels: {app: billing}}
  template:
    metadata: {labels: {app: billing}}
    spec:
      serviceAccountName: billing
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000}
      containers:
      - name: app
        image: %s
        command: [/python/python3-boto3, -c, %q]
        env:
        - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
        - {name: LAB_AWS, value: %q}
        volumeMounts: [{name: python, mountPath: /python, readOnly: true}]
      volumes: [{name: python, hostPath: {path: %q}}]
`

// A workload that is patched with exactly what verify prints assumes its role, with Debian's boto3.
func TestLastMile(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		python, err := exec.LookPath("python3-boto3")
		s.check(err)
		python, err = filepath.EvalSymlinks(python)
		s.check(err)
		s.apply(fmt.Sprintf(boto3Workload, lab.BusyboxImage, askWhoIAm, lab.AWSEndpoint, filepath.Dir(python)))
		logs := func(want string) {
			s.Helper()
			s.kubectl("rollout", "status", "--namespace", "shop", "deployment/billing", "--timeout=2m")
			s.eventually(2*time.Minute, func() error {
				if log := s.try("kubectl", "logs", "--namespace", "shop", "deployment/billing").Output(); !strings.Contains(log, want) {
					return errors.New("boto3 says: " + log)
				}
				return nil
			})
		}
		logs("NoCredentialsError")

		s.migrate(0, "apply", "--discovery-store", lab.DiscoveryStore, "--until", "switch", "--yes")
		var report struct{ Blocks []struct{ Text string } }
		s.decode(s.migrate(0, "verify", "--service-account", "shop/billing", "-o", "json").Stdout, &report)
		if len(report.Blocks) != 3 {
			s.Fatalf("want a trust policy, an annotation and a patch: %+v", report)
		}
		_, err = iam.NewFromConfig(s.lab.AWS).CreateRole(s.Context(), &iam.CreateRoleInput{RoleName: aws.String("shop.billing"), AssumeRolePolicyDocument: &report.Blocks[0].Text})
		s.check(err)
		s.run("sh", "-ec", report.Blocks[1].Text+report.Blocks[2].Text)
		logs(":assumed-role/")
		s.migrate(0, "verify", "--service-account", "shop/billing", "--role-arn", arnOfRole("shop.billing"))
	})
}
