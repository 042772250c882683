// Package claims finds service-account tokens in text and reads what they say
// about themselves. It never keeps a signature, so its results are safe to print.
package claims

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unique"
)

// LegacyIssuer is the issuer of tokens in Secrets of type
// kubernetes.io/service-account-token. They have an authenticator of their own,
// which no --service-account-issuer flag affects.
const LegacyIssuer = "kubernetes/serviceaccount"

// UserPrefix starts the user name of every service account.
const UserPrefix = "system:serviceaccount:"

// Claims is what a service-account token says about itself.
type Claims struct {
	Issuer string
	// Key is the kid of the key that signed it. It is empty if that can't be told.
	Key string
	// Account is the NAMESPACE/NAME of its ServiceAccount.
	Account string
	// PodUID is set if the token is bound to a pod, and so dies with it.
	PodUID string
	// ID is its jti, which tokens have from Kubernetes 1.30. Audit logs name a token by it.
	ID string
	// Secret is the name of the Secret that a legacy token was made for, and dies with.
	Secret string
	// Issued and Expires are zero if the token doesn't say.
	Issued, Expires time.Time
}

// Legacy reports whether the token is that of a Secret. No change of issuer affects it, but it dies with its key.
func (c Claims) Legacy() bool {
	return c.Issuer == LegacyIssuer
}

// SecretName returns the NAMESPACE/NAME of a legacy token's Secret.
func (c Claims) SecretName() string {
	namespace, _, _ := strings.Cut(c.Account, "/")
	return namespace + "/" + c.Secret
}

// shared lets the tokens of all pods have one copy of a text.
func shared(text string) string {
	return unique.Make(text).Value()
}

// Account turns a service account's user name into NAMESPACE/NAME.
func Account(user string) (string, bool) {
	rest, isAccount := strings.CutPrefix(user, UserPrefix)
	namespace, name, hasName := strings.Cut(rest, ":")
	if !isAccount || !hasName {
		return "", false
	}
	return namespace + "/" + name, true
}

// Parse reads the decoded payload of a service-account token.
func Parse(payload []byte) (Claims, error) {
	var raw struct {
		Issuer     string  `json:"iss"`
		ID         string  `json:"jti"`
		Subject    string  `json:"sub"`
		Secret     string  `json:"kubernetes.io/serviceaccount/secret.name"`
		Issued     float64 `json:"iat"`
		Expires    float64 `json:"exp"`
		Kubernetes struct {
			Pod struct {
				UID string `json:"uid"`
			} `json:"pod"`
		} `json:"kubernetes.io"`
	}
	if err := json.Unmarshal(payload, &raw); err != nil {
		return Claims{}, fmt.Errorf("reading a token's claims: %w", err)
	}
	account, ok := Account(raw.Subject)
	if !ok || raw.Issuer == "" {
		return Claims{}, errors.New("the claims are not those of a service-account token")
	}
	return Claims{
		Issuer:  shared(raw.Issuer),
		Secret:  raw.Secret,
		Account: shared(account),
		ID:      raw.ID,
		PodUID:  raw.Kubernetes.Pod.UID,
		Issued:  date(raw.Issued),
		Expires: date(raw.Expires),
	}, nil
}

// date converts a JWT date. Those that JSON output couldn't hold count as absent.
func date(seconds float64) time.Time {
	const year9999 = 253370764800
	if seconds <= 0 || seconds >= year9999 {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0).UTC()
}
