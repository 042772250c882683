package oidc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// IAM manages the providers and roles of the cluster's account.
type IAM struct {
	waiter
	// config has the credentials of role, if there is one. sts has the user's own.
	config aws.Config
	role   string
	api    *iam.Client
	sts    *sts.Client
}

func newIAM(w waiter, cfg aws.Config, role string) *IAM {
	own := sts.NewFromConfig(cfg)
	if role != "" {
		cfg.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(own, role))
	}
	return &IAM{w, cfg, role, iam.NewFromConfig(cfg), own}
}

// account is an AWS account, and who we are in it.
type account struct{ partition, id, caller string }

// account returns the account that has the cluster's provider and roles.
func (c *IAM) account(ctx context.Context) (account, error) {
	if c.role != "" {
		if _, err := c.config.Credentials.Retrieve(ctx); err != nil {
			return account{}, failed("sts:AssumeRole", c.role+" (KOPS_AWS_ROLE_ARN)", err)
		}
	}
	return identify(ctx, sts.NewFromConfig(c.config))
}

// accounts also returns the account as which we and kOps call S3.
func (c *IAM) accounts(ctx context.Context) (cluster, storage account, err error) {
	if cluster, err = c.account(ctx); err != nil || c.role == "" {
		return cluster, cluster, err
	}
	storage, err = identify(ctx, c.sts)
	return cluster, storage, err
}

func identify(ctx context.Context, client *sts.Client) (account, error) {
	identity, err := client.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return account{}, failed("sts:GetCallerIdentity", "the AWS credentials", err)
	}
	caller, err := arn.Parse(aws.ToString(identity.Arn))
	if err != nil {
		return account{}, fmt.Errorf("STS names the caller %q: %w", aws.ToString(identity.Arn), err)
	}
	return account{caller.Partition, aws.ToString(identity.Account), caller.String()}, nil
}

func (a account) provider(issuerURL string) awspolicy.Provider {
	return awspolicy.Provider("arn:" + a.partition + ":iam::" + a.id + ":oidc-provider/" + strings.TrimPrefix(issuerURL, "https://"))
}

// CheckAccount finds out whether the credentials are for the cluster's account: one of the
// instances must be in a group of that cluster there. A cluster's name alone may exist in two accounts.
func (c *IAM) CheckAccount(ctx context.Context, cluster, region string, instanceIDs []string) issuer.Checks {
	a, err := c.account(ctx)
	if err != nil {
		return issuer.Checks{unknown(idClusterAccount, err)}
	}
	if len(instanceIDs) == 0 || region == "" {
		return issuer.Checks{finding(idClusterAccount, issuer.Unknown, "See for yourself that the cluster runs in account "+a.id+", then waive this check.",
			"the cluster's region or its nodes' instances are not known, so account %s can't be compared with the cluster's", a.id)}
	}
	client := autoscaling.NewFromConfig(c.config, func(o *autoscaling.Options) { o.Region = region })
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(client, &autoscaling.DescribeAutoScalingGroupsInput{
		Filters: []types.Filter{{Name: aws.String("tag:" + clusterTag), Values: []string{cluster}}},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return issuer.Checks{unknown(idClusterAccount, failed("autoscaling:DescribeAutoScalingGroups", "account "+a.id, err))}
		}
		for _, group := range page.AutoScalingGroups {
			if slices.ContainsFunc(group.Instances, func(in types.Instance) bool { return slices.Contains(instanceIDs, aws.ToString(in.InstanceId)) }) {
				return issuer.Checks{pass(idClusterAccount, "the cluster runs in account %s, that of %s", a.id, a.caller)}
			}
		}
	}
	return issuer.Checks{fail(idClusterAccount, "Use the AWS_PROFILE and KOPS_AWS_ROLE_ARN with which you run kops for this cluster.",
		"the credentials are those of %s, and account %s has none of the instances of %s in %s: the provider would be made, and roles looked for, in the wrong account", a.caller, a.id, cluster, region)}
}
