package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"issuer-migrate/test/lab"
)

// demo migrates the cluster with the built binary, and lets the workloads' own counts judge it.
func demo(ctx context.Context, l *lab.Lab) error {
	fmt.Println("Its workloads call the API with their tokens all the time, and count every 401.")
	for _, args := range [][]string{
		{"plan", "--discovery-store", lab.DiscoveryStore},
		{"apply", "--discovery-store", lab.DiscoveryStore, "--refresh", "all", "--wait", "5m", "--yes"},
		{"status"},
	} {
		fmt.Printf("\n$ issuer-migrate %s\n", strings.Join(args, " "))
		if err := attached(ctx, "issuer-migrate", args...).Run(); err != nil {
			return fmt.Errorf("issuer-migrate %s: %w", args[0], err)
		}
	}

	fmt.Print("\nWhat the workloads saw (\"no answer\": the server was just being replaced):\n\n")
	counts := l.Counts()
	if err := counts.Print(os.Stdout); err != nil {
		return err
	}
	for _, server := range l.Servers() {
		if !slices.Equal(server.Issuers, []string{lab.DiscoveryIssuer}) {
			return fmt.Errorf("the API server on %s runs with the issuers %q", server.ID, server.Issuers)
		}
	}
	total := counts.Total()
	if total.Rejected > 0 {
		return fmt.Errorf("%d requests were rejected", total.Rejected)
	}
	fmt.Printf("\nEvery API server has the new issuer alone. 0 of %d requests were rejected.\n", total.Accepted+total.Failed)
	return nil
}
