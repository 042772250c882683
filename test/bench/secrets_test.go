package bench

import (
	"crypto/rand"
	"flag"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
)

var largeSecrets = flag.Int("secrets", 1000, "how many Secrets of 1 MB the cluster has")

// BenchmarkLargeSecrets puts the large Secrets behind as many small ones, so
// that they begin when pages are at their longest. Each large one ends in a token.
func BenchmarkLargeSecrets(b *testing.B) {
	cluster := testcluster.Start(b)
	token := cluster.Sign(b, map[string]any{"iss": testcluster.Old, "sub": "system:serviceaccount:default:default"})
	blob := make([]byte, 1e6)
	_, err := rand.Read(blob)
	must(b, err)
	tail := " " + token
	copy(blob[len(blob)-len(tail):], tail)
	for i := range 2 * *largeSecrets {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("secret-%06d", i)}}
		if i >= *largeSecrets {
			secret.Data = map[string][]byte{"blob": blob}
		}
		_, err := cluster.Client.CoreV1().Secrets(metav1.NamespaceDefault).Create(b.Context(), secret, metav1.CreateOptions{})
		must(b, err)
	}
	output := measure(b, cluster.Kubeconfig(b), 0, "issuer-migrate", "tokens", "-o", "json", "--node-probe=false")
	if got := count(b, output, "holders"); got["Secret"] != *largeSecrets {
		b.Errorf("found %v, want %d Secrets", got, *largeSecrets)
	}
}
