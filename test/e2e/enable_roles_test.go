//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab"
)

// The add-ons get their roles and lose them again with no call denied, though runs are killed and the control
// plane is lost half way. Then, as the control, plain kops makes the same change.
func TestAddonRoles(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, DNS: true, IRSA: true, Addons: true}, func(s *scenario) {
		s.wantAddonsOnInstanceRole()
		spec := s.clusterSpec()
		s.wantText(s.migrate(0, "enable", "addon-roles").Stdout, "dns-controller", "ebs-csi-controller", "aws-cloud-controller-manager", "aws-node-termination-handler")
		if s.clusterSpec() != spec || len(s.ownPolicies()) > 0 {
			s.Fatal("the dry run changed something")
		}

		enable := []string{"enable", "addon-roles", "--yes"}
		s.killOnce("a policy holds the permissions", func() bool { return len(s.ownPolicies()) > 0 }, enable)
		s.killOnce("kops is making the roles", func() bool { return len(s.addonRoles()) > 0 }, enable)
		s.step("the control plane is lost")
		s.check(s.lab.Terminate(s.Context(), s.lab.Servers()[0].ID))
		s.check(s.lab.Settle(s.Context()))
		s.wantNoDenials()
		s.killOnce("the first pod has its role", func() bool { return s.podsWithRoles() > 0 }, enable)
		s.migrate(0, enable...)
		s.wantAddonsOnOwnRoles()

		undo := append(enable, "--undo")
		s.killOnce("a policy holds the permissions again", func() bool { return len(s.ownPolicies()) > 0 }, undo)
		s.migrate(0, undo...)
		s.wantAddonsOnInstanceRole()
		if now := s.clusterSpec(); now != spec {
			s.Errorf("after the undo the spec is\n%s\nwant\n%s", now, spec)
		}
		s.wantNoRejections(1000)

		s.step("the control: plain kops")
		s.editCluster("iam: {useServiceAccountExternalPermissions: true}")
		s.eventually(time.Minute, func() error {
			if s.awsCalls().Total().Rejected == 0 {
				return errors.New("with plain kops, no call was denied")
			}
			return nil
		})
		s.awaitAWSCalls()
		s.Logf("with plain kops, until every add-on had its role: %+v", s.awsCalls())
	})
}

// killOnce kills a run as soon as it has got somewhere.
func (s *scenario) killOnce(point string, reached func() bool, args []string) {
	s.Helper()
	s.step("kill when %s", point)
	s.interrupt(syscall.SIGKILL, func(*process) bool {
		time.Sleep(500 * time.Millisecond)
		return reached()
	}, args...)
	s.dropLock()
}

// awsCalls are the counts of the add-ons' calls to AWS.
func (s *scenario) awsCalls() lab.Counts {
	all, calls := s.lab.Counts(), lab.Counts{}
	for _, name := range s.lab.AWSCallers() {
		calls[name] = all[name]
	}
	return calls
}

// awaitAWSCalls waits until each add-on has had more calls allowed.
func (s *scenario) awaitAWSCalls() {
	s.Helper()
	before := s.awsCalls()
	s.eventually(3*time.Minute, func() error {
		for name, count := range s.awsCalls() {
			if count.Accepted < before[name].Accepted+5 {
				return fmt.Errorf("no more calls of %s are allowed: %+v", name, count)
			}
		}
		return nil
	})
}

func (s *scenario) wantNoDenials() {
	s.Helper()
	s.awaitAWSCalls()
	calls := s.awsCalls()
	if calls.Total().Rejected > 0 {
		s.Fatalf("AWS denied calls: %+v", calls)
	}
	s.step("the add-ons' calls to AWS so far: %+v", calls.Total())
}

func (s *scenario) wantAddonsOnInstanceRole() {
	s.Helper()
	s.wantInstanceRole(false)
	if roles, pods := s.addonRoles(), s.podsWithRoles(); len(roles) > 0 || pods > 0 {
		s.Errorf("the add-ons have the roles %q, and %d pods name one", roles, pods)
	}
	s.wantNoDenials()
}

// wantAddonsOnOwnRoles relies on this: once the instance role is trimmed, only an add-on's own role allows its calls.
func (s *scenario) wantAddonsOnOwnRoles() {
	s.Helper()
	s.wantInstanceRole(true)
	s.wantNoDenials()
	s.wantText(s.kops("update", "cluster", "--create-kube-config=false"), "No changes need to be applied")
}

// wantInstanceRole tries the control plane's role, and fails if a policy that held its permissions is left.
func (s *scenario) wantInstanceRole(trimmed bool) {
	s.Helper()
	ctx, config := s.Context(), s.lab.AWS.Copy()
	key, err := s.lab.Front.AddSession(ctx, lab.InstanceRole(lab.RoleControlPlane), "test")
	s.check(err)
	config.Credentials = credentials.NewStaticCredentialsProvider(key, "lab", "")
	_, err = ec2.NewFromConfig(config).DescribeInstances(ctx, nil) // etcd's and kops-controller's
	s.check(err)
	_, routes := ec2.NewFromConfig(config).DescribeRouteTables(ctx, nil)
	_, zones := ec2.NewFromConfig(config).DescribeAvailabilityZones(ctx, nil)
	_, dns := route53.NewFromConfig(config).ListHostedZones(ctx, nil)
	for _, err := range []error{routes, zones, dns} {
		if !trimmed {
			s.check(err)
		} else if err == nil || !strings.Contains(err.Error(), "not authorized") {
			s.Errorf("the control plane's role is not trimmed: an add-on's call gives %v", err)
		}
	}
	for _, policy := range s.ownPolicies() {
		s.Errorf("the policy %s is left", *policy.Arn)
	}
}

// ownPolicies are the account's managed policies. kOps makes none.
func (s *scenario) ownPolicies() []iamtypes.Policy {
	s.Helper()
	list, err := iam.NewFromConfig(s.lab.AWS).ListPolicies(s.Context(), &iam.ListPoliciesInput{Scope: iamtypes.PolicyScopeTypeLocal})
	s.check(err)
	return list.Policies
}

func (s *scenario) addonRoles() (names []string) {
	s.Helper()
	list, err := iam.NewFromConfig(s.lab.AWS).ListRoles(s.Context(), nil)
	s.check(err)
	for _, role := range list.Roles {
		if name := aws.ToString(role.RoleName); strings.Contains(name, ".kube-system.sa.") {
			names = append(names, name)
		}
	}
	return names
}

func (s *scenario) podsWithRoles() (count int) {
	s.Helper()
	for _, pod := range s.pods(metav1.NamespaceSystem, "kops.k8s.io/managed-by=kops") {
		if namesRole(pod) {
			count++
		}
	}
	return count
}

func namesRole(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers[0].Env, func(e corev1.EnvVar) bool { return e.Name == "AWS_ROLE_ARN" })
}
