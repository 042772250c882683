package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"k8s.io/client-go/rest"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

// A dry run of a migration: without Yes, Apply only runs the preflight. An error
// means that it could not look, as here, where no cluster listens.
func ExampleMigrator_Apply() {
	migrator, err := rollout.New(rollout.Config{
		Kube:   &rest.Config{Host: "https://127.0.0.1:1"},
		Kops:   rollout.Kops{Name: "prod.example.com", State: "s3://state"},
		Target: issuer.Target{Store: "s3://oidc/prod"},
		Owner:  "kops",
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	report, err := migrator.Apply(context.Background(), rollout.ApplyOptions{Until: issuer.Switch})
	switch {
	case err != nil:
		what, _, _ := strings.Cut(err.Error(), ":")
		fmt.Println(what)
		fmt.Println("refused:", errors.Is(err, syscall.ECONNREFUSED))
	case !report.Checks.Open():
		fmt.Println("held up by", report.Checks)
	default:
		fmt.Println("would do", report.Changes)
	}
	// Output:
	// could not find the API servers
	// refused: true
}
