package aws

import (
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

func TestOnlyARefusalOfTheKeyCounts(t *testing.T) {
	w := newWorld(t)
	w.published()
	iss := w.site.Issuer
	_, role := w.role(must(w.client.IAM.TrustPolicy(t.Context(), iss, "shop", "web")))
	for name, c := range map[string]struct {
		token          string
		refused, fails bool
	}{
		"accepted":         {token: token(iss)},
		"not by this role": {token: sign(clusterKey, iss, subject+"2", issuer.STSAudience, time.Hour)},
		"another key":      {token: sign(strangerKey, iss, subject, issuer.STSAudience, time.Hour), refused: true},
		"expired":          {token: sign(clusterKey, iss, subject, issuer.STSAudience, -time.Hour), fails: true},
		"another audience": {token: sign(clusterKey, iss, subject, "other", time.Hour), fails: true},
	} {
		if refused, err := w.client.Prover.RefusedBySTS(t.Context(), role, c.token); refused != c.refused || (err != nil) != c.fails {
			t.Errorf("%s: %t, %v", name, refused, err)
		}
	}
}
