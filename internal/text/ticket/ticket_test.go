package ticket

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

func TestTheTicketFollowsTheFlagsAndTheCluster(t *testing.T) {
	c := issuer.Cluster{
		Name: "a", Region: "eu-west-1", KubernetesVersion: "1.33.4", DefaultIssuer: "https://api.internal.a",
		Groups: []issuer.Group{{Name: "cp", APIServer: true, ControlPlane: true, MinSize: 3}},
	}
	m, _, err := issuer.Resolve(c, issuer.Target{Store: "s3://oidc/a"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	web := Restart{issuer.Holder{Kind: "Pod", Namespace: "shop", Workload: "Deployment/web"}, true}
	for name, tc := range map[string]struct {
		change      func(*Run)
		shows, lack []string
	}{
		// 9 instances at 5 to 10 min, 2 + 3 + 10 min of watching, and an hour each for tokens to get stale and for the window.
		"no log":                      {func(*Run) {}, []string{"about 3 h to 3 h 45 min in all", "2 h for pods", "9, one at a time", "runs as root"}, []string{"Block Public Access", "is missing"}},
		"a log that can't clear pods": {func(r *Run) { r.Cluster.OwnAudit = true }, []string{"2 h for pods"}, nil},
		"a log that can":              {func(r *Run) { r.LogsClear, r.Migration.Audit = true, true }, []string{"about 2 h 5 min to 2 h 50 min", "65 min for pods", "bounded size"}, nil},
		"a long soak":                 {func(r *Run) { r.Soak = 2 * time.Hour }, []string{"about 4 h 50 min to 5 h 35 min", "a soak of 2 h"}, nil},
		"a long wait":                 {func(r *Run) { r.Wait = 27 * time.Hour }, []string{"expire within --wait"}, nil},
		"all pods":                    {func(r *Run) { r.Refresh = "all" }, []string{"every pod that started", "one replica"}, []string{"renew their tokens"}},
		"no pods":                     {func(r *Run) { r.Refresh = "none" }, []string{"none, besides"}, []string{"by eviction"}},
		"until trust":                 {func(r *Run) { r.Until, r.CreateBucket = issuer.Trust, true }, []string{"about 15 min to 30 min"}, []string{"S3", "From switch", "canary", "as root"}},
		"a new bucket":                {func(r *Run) { r.CreateBucket = true }, []string{"S3 bucket oidc (made in eu-west-1", "only if this run makes it"}, nil},
		"an old one":                  {func(r *Run) { r.AllowPublicPolicy = true }, []string{"BlockPublicPolicy and RestrictPublicBuckets"}, []string{"makes it"}},
		"no probes":                   {func(r *Run) { r.NodeProbe, r.ScanSecrets = false, false }, []string{"No Secret is read"}, []string{"as root"}},
		"no groups":                   {func(r *Run) { r.Cluster.Groups = nil }, []string{"for three API servers", "With fewer than three"}, nil},
		"live": {func(r *Run) {
			r.Live = &Live{Servers: []issuer.Server{{ControlPlane: true}}, Restarts: []Restart{web, web}, RestartTime: 10 * time.Minute, AWS: []string{"write the keys"}}
		}, []string{"3, one at a time", "The API is down", "up to 2 pods of 1 workload", "{shop Deployment/web 2 true}", "about 2 h 38 min to 2 h 53 min", "write the keys"}, []string{"S3 object", "Not counted"}},
		"live, unseen": {func(r *Run) { r.Live = &Live{} }, []string{"could not be listed", "Not counted: the restarts", "S3 object"}, []string{"0 pods"}},
	} {
		run := Run{
			Migration: m, Until: issuer.Drop, Refresh: "needed", NodeProbe: true, ScanSecrets: true, Cluster: c,
			Settle: 2 * time.Minute, Soak: 10 * time.Minute,
		}
		tc.change(&run)
		plan, ticket := run.Write(m.Plan(c, issuer.Initial))
		got := fmt.Sprint(ticket)
		for _, step := range plan.Steps {
			got += fmt.Sprint(step.Restarts, step.Waits)
		}
		for _, text := range tc.shows {
			if !strings.Contains(got, text) {
				t.Errorf("%s: %q is missing from\n%s", name, text, got)
			}
		}
		for _, text := range tc.lack {
			if strings.Contains(got, text) {
				t.Errorf("%s: %q is in\n%s", name, text, got)
			}
		}
	}
}
