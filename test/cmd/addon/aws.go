package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/route53"

	"issuer-migrate/test/lab/workload"
)

// awsCalls has a call for each add-on that kOps allows for that add-on's sake, and not for the control plane's own.
var awsCalls = map[string]func(context.Context, aws.Config) error{
	"aws-cloud-controller-manager": func(ctx context.Context, c aws.Config) error {
		_, err := ec2.NewFromConfig(c).DescribeRouteTables(ctx, nil)
		return err
	},
	"aws-node-termination-handler": func(ctx context.Context, c aws.Config) error {
		_, err := autoscaling.NewFromConfig(c).DescribeTags(ctx, nil)
		return err
	},
	"ebs-csi-controller": func(ctx context.Context, c aws.Config) error {
		_, err := ec2.NewFromConfig(c).DescribeAvailabilityZones(ctx, nil)
		return err
	},
	"dns-controller": listRecords,
}

func listRecords(ctx context.Context, c aws.Config) error {
	client := route53.NewFromConfig(c)
	zones, err := client.ListHostedZones(ctx, nil)
	if err != nil {
		return err
	}
	for _, zone := range zones.HostedZones {
		if _, err := client.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{HostedZoneId: zone.Id}); err != nil {
			return err
		}
	}
	return nil
}

// callAWS calls with the SDK's default chain of credentials, and without retries. The instance role's file comes
// after a web identity in that chain, as the metadata service does, and is no fallback for one that fails.
func callAWS(name, endpoint, instanceRole string) error {
	call := awsCalls[name]
	if call == nil {
		return fmt.Errorf("no AWS call is known for %q", name)
	}
	settings, err := config.LoadDefaultConfig(context.Background(),
		config.WithBaseEndpoint(endpoint), config.WithDefaultRegion("us-east-1"), config.WithRetryMaxAttempts(1),
		config.WithSharedCredentialsFiles([]string{instanceRole}), config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	if err != nil {
		return err
	}
	return workload.Every(time.Second, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		err := call(ctx, settings)
		if err != nil {
			log.Print(err)
		}
		workload.Report(name+"/aws", outcomeOf(err))
		return nil
	})
}

// outcomeOf takes every error for a denial, that of having no credentials too, unless AWS gave no verdict.
func outcomeOf(err error) workload.Outcome {
	var answer interface{ HTTPStatusCode() int }
	var broken *net.OpError
	switch {
	case err == nil:
		return workload.Accepted
	case errors.As(err, &answer) && answer.HTTPStatusCode() >= http.StatusInternalServerError,
		errors.As(err, &broken), errors.Is(err, context.DeadlineExceeded):
		return workload.Failed
	}
	return workload.Rejected
}
