package manifest

import (
	"fmt"
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

// scaled returns the usual manifest with its Cluster and its groups each about n times as large.
func scaled(b *testing.B, n int) string {
	b.Helper()
	cluster, groups, _ := strings.Cut(readText(b, "testdata/usual.yaml"), "---\n")
	_, spec, _ := strings.Cut(cluster, "\nspec:\n")
	var more strings.Builder
	for i := 1; i < n; i++ {
		cluster += fmt.Sprintf("  copy%d:\n", i) + strings.Join(indented("  ", strings.Split(spec, "\n")), "\n") + "\n"
		more.WriteString("---\n" + strings.ReplaceAll(groups, "\n  name: ", fmt.Sprintf("\n  name: g%d-", i)))
	}
	return cluster + "---\n" + groups + more.String()
}

// BenchmarkThreeStages does what an offline plan does with its manifest.
func BenchmarkThreeStages(b *testing.B) {
	for _, n := range []int{1, 10, 100} {
		b.Run(fmt.Sprintf("%dx", n), func(b *testing.B) {
			text := scaled(b, n)
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				m := mustParse(b, text)
				for _, to := range []issuer.Fields{atTrust, atSwitch, atDrop} {
					next := mustEdit(b, m, to)
					if Diff(m, next) == "" {
						b.Fatal("nothing changed")
					}
					m = next
				}
			}
		})
	}
}

func BenchmarkAliasBomb(b *testing.B) {
	for text := head + aliasBomb(); b.Loop(); {
		if _, err := parseText(text); err == nil {
			b.Fatal("the bomb was accepted")
		}
	}
}
