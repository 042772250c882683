package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"issuer-migrate/test/lab"
)

// demoSTSCache is how long STS keeps keys in the demo of a rotation. The lead time there is twice that.
const demoSTSCache = 30 * time.Second

// demoMigration gives the cluster a new issuer.
func demoMigration(ctx context.Context, l *lab.Lab) error {
	fmt.Println("Its workloads call the API with their tokens all the time, and count every 401.")
	if err := show(ctx,
		[]string{"plan", "--discovery-store", lab.DiscoveryStore},
		[]string{"apply", "--discovery-store", lab.DiscoveryStore, "--refresh", "all", "--wait", "5m", "--yes"},
		[]string{"status"},
	); err != nil {
		return err
	}
	for _, server := range l.Servers() {
		if !slices.Equal(server.Issuers, []string{lab.DiscoveryIssuer}) {
			return fmt.Errorf("the API server on %s runs with the issuers %q", server.ID, server.Issuers)
		}
	}
	return judge(l, "Every API server has the new issuer alone.")
}

// demoRotation gives a cluster with IRSA a new signing key.
func demoRotation(ctx context.Context, l *lab.Lab) error {
	if _, err := l.StartIRSAWorkload(ctx, "uploader"); err != nil {
		return err
	}
	fmt.Printf("Its workloads call the API and STS with their tokens all the time, and count every refusal. STS keeps keys for %s.\n", demoSTSCache)
	oldKey := l.Servers()[0].Keys[0]
	rotate := []string{"rotate-key", "--lead-time", (2 * demoSTSCache).String(), "--refresh", "all", "--wait", "5m"}
	if err := show(ctx, rotate, append(slices.Clone(rotate), "--yes"), []string{"status"}); err != nil {
		return err
	}
	published, err := l.PublishedKeys(ctx)
	if err != nil {
		return err
	}
	for _, server := range l.Servers() {
		if slices.Contains(server.Keys, oldKey) || !slices.Equal(server.Keys, published) {
			return fmt.Errorf("the API server on %s has the keys %q; %q are published, and the old one is %q", server.ID, server.Keys, published, oldKey)
		}
	}
	return judge(l, "Every API server and the published key set have the new key alone.")
}

// show runs the built binary with each list of arguments.
func show(ctx context.Context, commands ...[]string) error {
	for _, args := range commands {
		fmt.Printf("\n$ issuer-migrate %s\n", strings.Join(args, " "))
		if err := attached(ctx, "issuer-migrate", args...).Run(); err != nil {
			return fmt.Errorf("issuer-migrate %s: %w", args[0], err)
		}
	}
	return nil
}

// judge lets the workloads' own counts decide whether a demo that has reached its goal went well.
func judge(l *lab.Lab, goal string) error {
	fmt.Print("\nWhat the workloads saw (\"no answer\": the server was just being replaced):\n\n")
	counts := l.Counts()
	if err := counts.Print(os.Stdout); err != nil {
		return err
	}
	total := counts.Total()
	if total.Rejected > 0 {
		return fmt.Errorf("%d requests were rejected", total.Rejected)
	}
	fmt.Printf("\n%s 0 of %d requests were rejected.\n", goal, total.Accepted+total.Failed)
	return nil
}
