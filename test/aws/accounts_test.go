package aws

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab/awsfront"
)

// instances starts a group of the cluster, tagged as kOps tags it.
func (w *world) instances(cluster string) (ids []string) {
	client, name := autoscaling.NewFromConfig(w.config), fmt.Sprint("group-", names.Add(1))
	must(client.CreateLaunchConfiguration(w.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: &name, ImageId: aws.String("ami-1e749f67"), InstanceType: aws.String("t3.medium"),
	}))
	must(client.CreateAutoScalingGroup(w.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, LaunchConfigurationName: &name, MinSize: aws.Int32(1), MaxSize: aws.Int32(1),
		AvailabilityZones: []string{w.config.Region + "a"}, Tags: []types.Tag{{Key: aws.String("KubernetesCluster"), Value: &cluster}},
	}))
	groups := must(client.DescribeAutoScalingGroups(w.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}}))
	return []string{*groups.AutoScalingGroups[0].Instances[0].InstanceId}
}

func TestTheClusterIsInTheAccountOfKopsRole(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	production := w.as(awsfront.Caller{Account: otherAccount})
	name, role := production.role(`{"Version":"2012-10-17","Statement":{"Effect":"Allow","Principal":{"AWS":"arn:aws:iam::` + awsfront.Account + `:root"},"Action":"sts:AssumeRole"}}`)
	must(production.iam.PutRolePolicy(t.Context(), &iam.PutRolePolicyInput{RoleName: &name, PolicyName: aws.String("kops"),
		PolicyDocument: aws.String(`{"Version":"2012-10-17","Statement":{"Effect":"Allow","Action":["iam:*","autoscaling:*"],"Resource":"*"}}`)}))
	ids := production.instances(w.site.Cluster)
	w.instances(w.site.Cluster) // a namesake
	check := func() issuer.Checks {
		return w.client.IAM.CheckAccount(t.Context(), w.site.Cluster, w.config.Region, ids)
	}

	w.expect(check(), "aws.account", issuer.Fail, "account "+awsfront.Account+" has none of the instances")
	w.expect(w.withKopsRole(role+"-gone").preflight(w.site), "permissions.aws", issuer.Unknown, "KOPS_AWS_ROLE_ARN")
	own := w
	w = own.withKopsRole(role)
	w.expect(check(), "aws.account", issuer.Pass, otherAccount)

	// The role may do nothing in S3.
	w.publish(w.site)
	production.works(w.site)
	w.expect(own.client.Prover.Prove(t.Context(), w.site, ""), "discovery.provider", issuer.Fail, "has no IAM OIDC provider")
}

var recipe = regexp.MustCompile(`\{"Version".*\}`)

func TestTheRecipeForAnotherAccountsBucketWorks(t *testing.T) {
	for name, cdn := range map[string]bool{"public": false, "behind a CDN": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := w.as(awsfront.Caller{Account: otherAccount})
			owner.openBucket()
			host := *w.name() + ".example.com"
			if cdn {
				w.site.Issuer = "https://" + host + "/prod"
			}
			checks := w.preflight(w.site)
			w.expect(checks, "discovery.bucket", issuer.Fail, "Have its owner")

			statements := statementsOf(recipe.FindString(show(checks)))
			owner.setPolicy(statements[0]) // half of it
			w.expect(w.preflight(w.site), "discovery.bucket", issuer.Warn, "another account")
			if cdn {
				owner.serveAt(host, statements...)
			} else {
				owner.setPolicy(statements...)
				w.expect(w.preflight(w.site), "discovery.account", issuer.Unknown, "waive")
				w.site.Waived = func(check issuer.Check) bool { return check.ID == "discovery.account" }
			}
			w.publish(w.site)
			w.rewriteAsKops(w.site)
			w.works(w.site)
			w.site.Waived = nil
			w.publish(w.site)
		})
	}
}

func TestAMissingPermissionIsNotTakenForAStrangersName(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	without := func(actions string) issuer.Checks {
		return w.as(awsfront.Caller{Policy: `{"Statement":{"Effect":"Allow","NotAction":[` + actions + `],"Resource":"*"}}`}).preflight(w.site)
	}
	w.expect(without(`"s3:ListBucket"`), "permissions.aws", issuer.Unknown, "Allow s3:ListBucket")
	w.expect(without(`"s3:ListBucket","s3:ListAllMyBuckets"`), "discovery.bucket", issuer.Unknown, "either another account holds the name, or a permission is missing")
}

// Without these, the cases above could pass against a front that takes everybody for the owner.
func TestTheFrontKnowsWhoCalls(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.put("doc", "{}", "")
	reads := func(w *world) bool {
		_, err := w.s3.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: w.name(), Key: aws.String("doc")})
		return err == nil
	}
	const nothing = `{"Statement":{"Effect":"Allow","Action":"sqs:*","Resource":"*"}}`
	colleague, partner, partnersIntern := w.as(awsfront.Caller{Policy: nothing}), w.as(awsfront.Caller{Account: otherAccount}), w.as(awsfront.Caller{Account: otherAccount, Policy: nothing})
	if reads(colleague) || reads(partner) {
		t.Error("read without any grant")
	}
	w.setPolicy(`{"Effect":"Allow","Principal":{"AWS":["` + otherAccount + `","` + awsfront.Account + `"]},"Action":"s3:*","Resource":["BUCKET","BUCKET/*"]}`)
	if reads(colleague) || !reads(partner) || reads(partnersIntern) {
		t.Errorf("with a grant to both accounts: %t, %t, %t", reads(colleague), reads(partner), reads(partnersIntern))
	}
	if _, err := partner.s3.GetBucketPolicy(t.Context(), &s3.GetBucketPolicyInput{Bucket: w.name()}); !strings.Contains(fmt.Sprint(err), "MethodNotAllowed") {
		t.Errorf("another account reads the policy: %v", err)
	}
}
