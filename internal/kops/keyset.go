package kops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"issuer-migrate/pkg/issuer"
)

// keysetName is kOps' name for the keys that sign service-account tokens.
const keysetName = "service-account"

// Keypair is an item of `kops get keypairs`, which has no key material.
type Keypair struct {
	ID            string    `json:"id"`
	Primary       bool      `json:"isPrimary"`
	Subject       string    `json:"subject"`
	Distrusted    string    `json:"distrustTimestamp"`
	NotBefore     time.Time `json:"notBefore"`
	HasPrivateKey bool      `json:"hasPrivateKey"`
}

// trusted returns the keypairs that servers get. One without a subject has no certificate.
func trusted(keypairs []Keypair) []Keypair {
	return slices.DeleteFunc(slices.Clone(keypairs), func(k Keypair) bool { return k.Distrusted != "" || k.Subject == "" })
}

// published reports whether kOps puts the key in a discovery store, if it is trusted.
func (k Keypair) published() bool {
	return slices.Contains(strings.Split(k.Subject, ","), "CN="+keysetName)
}

// number returns the ID as a number, or -1.
func (k Keypair) number() *big.Int {
	if n, ok := new(big.Int).SetString(k.ID, 10); ok {
		return n
	}
	return big.NewInt(-1)
}

// oldestFirst follows kOps: IDs are numbers that grow with time, and any other comes first.
func oldestFirst(a, b Keypair) int {
	return cmp.Or(a.number().Cmp(b.number()), strings.Compare(a.ID, b.ID))
}

// created is the time in the ID: nanoseconds, and then 32 random bits. kOps dates its certificates
// two days before that. For one that came from elsewhere, the certificate's own date is all there is.
func (k Keypair) created() time.Time {
	const backdated = 48*time.Hour + time.Minute
	at := time.Unix(0, new(big.Int).Rsh(k.number(), 32).Int64()).UTC().Truncate(time.Second)
	if at.Before(k.NotBefore) || at.After(k.NotBefore.Add(backdated)) {
		return k.NotBefore
	}
	return at
}

func (k *CLI) keypairs(ctx context.Context) ([]Keypair, error) {
	out, err := k.read(ctx, "get", "keypairs", keysetName, "--distrusted", "-o", "json")
	if err != nil {
		return nil, err
	}
	var keypairs []Keypair
	if err := json.Unmarshal(out, &keypairs); err != nil {
		return nil, fmt.Errorf("reading kops' list of service-account keypairs: %w", err)
	}
	slices.SortFunc(keypairs, oldestFirst)
	return keypairs, nil
}

// Keypairs returns the keyset, oldest first and without kids. It takes one call of kops.
func (k *CLI) Keypairs(ctx context.Context) ([]issuer.Key, error) {
	keypairs, err := k.keypairs(ctx)
	return keyset(keypairs, nil), err
}

func keyset(keypairs []Keypair, kids map[string]string) []issuer.Key {
	var keys []issuer.Key
	for _, k := range keypairs {
		keys = append(keys, issuer.Key{ID: k.ID, KID: kids[k.ID], Created: k.created(), Primary: k.Primary, Distrusted: k.Distrusted != ""})
	}
	return keys
}

// oddities takes the kids of the keypairs, by ID.
func oddities(keypairs []Keypair, kids map[string]string, cluster issuer.Cluster) []string {
	var odd []string
	seen := map[string]string{}
	for _, k := range keypairs {
		if k.Distrusted != "" {
			continue
		}
		clause := ""
		switch twin := seen[kids[k.ID]]; {
		case k.Subject == "":
			clause = "has no certificate"
		case !k.HasPrivateKey:
			clause = "has no private key, so something other than kOps' servers may sign with it"
		case k.number().Sign() < 0:
			clause = "has an id that is not a number, so its age can't be told"
		case twin != "":
			clause = "is the same key as " + twin
		// Where kOps publishes nothing the name does no harm, and a rotation is the way to be rid of it.
		case !k.published() && cluster.Fields.Discovery != nil:
			clause = fmt.Sprintf("has a certificate named %q and not %s, so kOps leaves it out of the published keys", k.Subject, keysetName)
		}
		if clause != "" {
			odd = append(odd, "the keypair "+k.ID+" "+clause)
		}
		seen[kids[k.ID]] = k.ID
	}
	return odd
}

// KeyArgs are the arguments that create a key, or that promote, distrust or trust the one with an ID.
func KeyArgs(verb string, id ...string) []string {
	return append([]string{verb, "keypair", keysetName}, id...)
}

// CreateKey adds a key that doesn't sign yet. Each call makes another, and so may one that fails.
func (k *CLI) CreateKey(ctx context.Context) error {
	_, err := k.read(ctx, KeyArgs("create")...)
	return err
}

// PromoteKey makes a key the one that servers sign with after the next update.
func (k *CLI) PromoteKey(ctx context.Context, id string) error { return k.setKey(ctx, "promote", id) }

// DistrustKey has the next update take a key from new servers, and from the published keys.
func (k *CLI) DistrustKey(ctx context.Context, id string) error { return k.setKey(ctx, "distrust", id) }

// TrustKey undoes DistrustKey.
func (k *CLI) TrustKey(ctx context.Context, id string) error { return k.setKey(ctx, "trust", id) }

func (k *CLI) setKey(ctx context.Context, verb, id string) error {
	// Without an ID, kops would choose keys by itself.
	if id == "" || strings.HasPrefix(id, "-") {
		return errors.New("the id of the key to " + verb + " is not known")
	}
	_, err := k.read(ctx, KeyArgs(verb, id)...)
	return err
}
