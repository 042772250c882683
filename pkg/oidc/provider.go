package oidc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// thumbprints are those that kOps sets on every provider. IAM ignores them for
// S3, and for any server whose certificate comes from a well-known authority.
var thumbprints = []string{"9e99a48a9960b14926bb7f3b02e22da2b0ab7280", "a9d53002e97e00e043244f3d170d6f4c414104fd"}

const clusterTag = "KubernetesCluster"

// tags are kOps', by which `kops delete cluster` finds the provider.
func (s Site) tags() map[string]string {
	tags := map[string]string{"Name": s.Cluster, clusterTag: s.Cluster, "kubernetes.io/cluster/" + s.Cluster: "owned"}
	maps.Copy(tags, s.Labels)
	return tags
}

// provider is an IAM OIDC provider, or the lack of one.
type provider struct {
	arn       string
	exists    bool
	audiences []string
	cluster   string
	// tags and thumbprints matter only as kOps resets them.
	tags        map[string]string
	thumbprints []string
}

func (c *IAM) provider(ctx context.Context, arn awspolicy.Provider) (provider, error) {
	p := provider{arn: string(arn)}
	out, err := c.api.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &p.arn})
	if hasCode(err, "NoSuchEntity") {
		return p, nil
	} else if err != nil {
		return p, failed("iam:GetOpenIDConnectProvider", p.arn, err)
	}
	p.exists, p.audiences, p.thumbprints, p.tags = true, out.ClientIDList, out.ThumbprintList, map[string]string{}
	for _, tag := range out.Tags {
		p.tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	p.cluster = p.tags[clusterTag]
	return p, nil
}

// checkAdoption says what will happen when kOps takes the provider over.
func (p provider) checkAdoption(s Site) issuer.Check {
	switch extra := issuer.Without(p.audiences, s.audiences()); {
	case !p.exists:
		return pass(idAdoption, "the IAM provider will be made as kOps would make it")
	case p.cluster != "" && p.cluster != s.Cluster:
		return fail(idAdoption, "Use another prefix. If that cluster is gone, delete the provider first.", "%s belongs to cluster %s", p.arn, p.cluster)
	case len(extra) > 0:
		return warn(idAdoption, "To keep them, list them in serviceAccountIssuerDiscovery.additionalAudiences.", "kOps will remove the audiences %s from %s", strings.Join(extra, ", "), p.arn)
	}
	return pass(idAdoption, "%s exists, and kOps will remove no audience from it", p.arn)
}

func (c *IAM) providerSteps(p provider, s Site) (steps []step) {
	if !p.exists {
		what := fmt.Sprintf("create IAM OIDC provider %s for the audiences %s", p.arn, strings.Join(s.audiences(), ", "))
		return []step{{what, func(ctx context.Context) error { return c.createProvider(ctx, p.arn, s) }}}
	}
	for _, audience := range issuer.Without(s.audiences(), p.audiences) {
		steps = append(steps, step{fmt.Sprintf("add the audience %s to %s", audience, p.arn), func(ctx context.Context) error {
			_, err := c.api.AddClientIDToOpenIDConnectProvider(ctx, &iam.AddClientIDToOpenIDConnectProviderInput{OpenIDConnectProviderArn: &p.arn, ClientID: &audience})
			return failed("iam:AddClientIDToOpenIDConnectProvider", p.arn, err)
		}})
	}
	return steps
}

func (c *IAM) createProvider(ctx context.Context, arn string, s Site) error {
	input := &iam.CreateOpenIDConnectProviderInput{Url: &s.Issuer, ClientIDList: s.audiences(), ThumbprintList: thumbprints}
	tags := s.tags()
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		input.Tags = append(input.Tags, types.Tag{Key: &key, Value: aws.String(tags[key])})
	}
	_, err := c.api.CreateOpenIDConnectProvider(ctx, input)
	if hasCode(err, "EntityAlreadyExists") { // made a moment ago; its audiences are checked once it shows
		return nil
	}
	return failed("iam:CreateOpenIDConnectProvider and iam:TagOpenIDConnectProvider", arn, err)
}

func (c *IAM) deleteProvider(ctx context.Context, arn string) error {
	_, err := c.api.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: &arn})
	if hasCode(err, "NoSuchEntity") { // the answer to an earlier attempt was lost
		return nil
	}
	return failed("iam:DeleteOpenIDConnectProvider", arn, err)
}

func (c *IAM) checkProvider(ctx context.Context, s Site) issuer.Check {
	a, err := c.account(ctx)
	if err != nil {
		return unknown(idProvider, err)
	}
	p, err := c.provider(ctx, a.provider(s.Issuer))
	switch missing := issuer.Without(s.audiences(), p.audiences); {
	case err != nil:
		return unknown(idProvider, err)
	case !p.exists:
		return fail(idProvider, runPublish, "account %s has no IAM OIDC provider for %s", a.id, s.Issuer).WithFix(issuer.Publish)
	case len(missing) > 0:
		return fail(idProvider, runPublish+" kOps removes every audience but amazonaws.com that serviceAccountIssuerDiscovery.additionalAudiences doesn't list.",
			"%s lacks the audience %s", p.arn, strings.Join(missing, ", ")).WithFix(issuer.Publish)
	}
	return pass(idProvider, "%s accepts the audiences %s", p.arn, strings.Join(p.audiences, ", "))
}

// ProviderARN returns the ARN that an issuer's IAM OIDC provider has, or will have, in the account.
func (c *IAM) ProviderARN(ctx context.Context, issuerURL string) (string, error) {
	a, err := c.account(ctx)
	if err != nil {
		return "", err
	}
	return string(a.provider(issuerURL)), nil
}
