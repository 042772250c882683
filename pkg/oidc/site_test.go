package oidc

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
)

func TestTheOfflinePlanRefusesTheSitesThatPublishingRefuses(t *testing.T) {
	const cdn = "https://oidc.example.com"
	cluster := issuer.Cluster{
		Name: "prod.example.com", Cloud: "aws", Region: "eu-west-1", KubernetesVersion: "1.33.4",
		StateStores: []string{"s3://state/prod.example.com"}, DefaultIssuer: "https://api.internal.prod.example.com",
	}
	for target, refused := range map[issuer.Target]bool{
		{Store: "s3://oidc"}:                              false,
		{Store: "s3://oidc/a_b/.c/d~1.2"}:                 false,
		{Store: "s3://state/oidc", To: cdn}:               false,
		{Store: "s3://state/oidc"}:                        true,
		{Store: "s3://state", To: cdn}:                    true,
		{Store: "s3://state/prod.example.com/a", To: cdn}: true,
		{Store: "s3://state/oidc", To: "https://s3.dualstack.eu-west-1.amazonaws.com/state/oidc"}: true,
		{Store: "s3://oidc/a+b"}:                  true,
		{Store: "s3://oidc/a:b", To: cdn}:         true,
		{Store: "s3://oidc/a/.../b"}:              true,
		{Store: "s3://oidc/a//b"}:                 true,
		{Store: "s3://oidc/é", To: cdn}:           true,
		{Store: "s3://OIDC"}:                      true,
		{Store: "s3://oidc", To: cdn + "/a+b"}:    true,
		{Store: "s3://oidc", To: cdn + "/../a"}:   true,
		{Store: "s3://oidc", To: "https://[::1]"}: true,
	} {
		plan, err := issuer.PlanOffline(cluster, target)
		if err != nil {
			t.Fatal(err)
		}
		s := testSite(t)
		s.Store, _ = issuer.ParseStore(target.Store) // the plan has parsed it
		s.Store.Region, s.Issuer, s.StateStores = cluster.Region, plan.To, cluster.StateStores
		if _, err := Files(s); plan.Checks.Blocked() != refused || (err != nil) != refused {
			t.Errorf("%+v: the plan is blocked: %t, publishing gives %v; want refused: %t", target, plan.Checks.Blocked(), err, refused)
		}
	}
}

func TestTheIPv6URLOfOlderKopsIsServedByTheBucketItself(t *testing.T) {
	s := testSite(t)
	s.Issuer = "https://s3.dualstack.eu-west-1.amazonaws.com/acme-oidc/prod"
	if files, err := Files(s); err != nil || files[policyFile] == nil {
		t.Errorf("no bucket policy makes the documents readable: %v", err)
	}
}

// kOps takes a store's URL from the SDK's resolver.
func TestEveryPartitionHasTheURLOfTheSDK(t *testing.T) {
	for region, partition := range map[string]string{"eu-west-1": "aws", "cn-north-1": "aws-cn", "us-gov-west-1": "aws-us-gov", "eusc-de-east-1": "aws-eusc"} {
		for _, dualStack := range []bool{false, true} {
			store := issuer.Store{Bucket: "oidc-123456789012-" + region + "-an", Region: region}
			want, err := s3.NewDefaultEndpointResolverV2().ResolveEndpoint(t.Context(), s3.EndpointParameters{Bucket: &store.Bucket, Region: &region, UseDualStack: &dualStack})
			got := store.URL(dualStack)
			if err != nil || got != want.URI.String() || !atAWS(hostIn(got)) || partitionOf(region) != partition || !inAccountNamespace(store.Bucket) {
				t.Errorf("%s in partition %s, want %s in %s: %v", got, partitionOf(region), want.URI.String(), partition, err)
			}
		}
	}
}
