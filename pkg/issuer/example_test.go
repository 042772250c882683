package issuer_test

import (
	"fmt"
	"log"

	"issuer-migrate/pkg/issuer"
)

func ExamplePlanOffline() {
	cluster := issuer.Cluster{
		Name: "prod.example.com", Cloud: "aws", Region: "eu-west-1", KubernetesVersion: "1.33.4",
		DefaultIssuer: "https://api.internal.prod.example.com",
	}
	plan, err := issuer.PlanOffline(cluster, issuer.Target{Store: "s3://oidc"})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		fmt.Printf("%s: %s\n", step.Name, step.Issuers)
	}
	// Output:
	// trust: https://api.internal.prod.example.com, https://oidc.s3.eu-west-1.amazonaws.com
	// switch: https://oidc.s3.eu-west-1.amazonaws.com, https://api.internal.prod.example.com
	// drop: https://oidc.s3.eu-west-1.amazonaws.com
}

// Signing with the new issuer at once is not safe, even if the old one stays accepted.
func ExampleState_Step() {
	state := issuer.State{Running: []issuer.Acceptor{{Name: "cp-a", Issuers: issuer.Issuers{"OLD"}}}}
	added, _ := state.Step(issuer.Issuers{"NEW", "OLD"})
	fmt.Println(added)
	// Output: [cp-a rejects tokens of NEW]
}
