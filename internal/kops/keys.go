package kops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"issuer-migrate/pkg/issuer"
)

// Keys are the service-account keys that new API servers get.
type Keys struct {
	// Applied has, for each group of API servers, the keys of an instance that starts now.
	Applied []BootKeys
	// Next has the same for an instance that starts after the next `kops update`.
	Next []BootKeys
	// Keypairs is kOps' keyset, oldest first.
	Keypairs []Keypair
	// Keyset is the same with the kids. That of a distrusted key is known only until the next `kops update`.
	Keyset []issuer.Key
	// Odd has a clause for each trusted keypair that a rotation can't deal with.
	Odd []string
}

// BootKeys are the keys of a new instance, each by the kid that Kubernetes gives it.
type BootKeys struct {
	Group string
	// Accepts are kOps' keys and then the user's own.
	Accepts []string
	// Signer is "" if it can't be told: the key is in one of Unread, or no longer in the keyset.
	Signer string
	// Unread are the user's key files that no file asset provides. Only the instance has them.
	Unread []string
}

// Keys reads the keys from the groups' nodeup configurations, which hold only
// the public halves. The keyset's own file has the private ones, and is never read.
func (k *CLI) Keys(ctx context.Context, cluster issuer.Cluster) (Keys, error) {
	keypairs, err := k.keypairs(ctx)
	if err != nil {
		return Keys{}, err
	}
	return readKeys(keypairs, cluster, stateStore(ctx, cluster), func() ([]change, error) { return k.preview(ctx, true) })
}

func readKeys(keypairs []Keypair, cluster issuer.Cluster, read readFile, preview func() ([]change, error)) (Keys, error) {
	keys, live := Keys{Keypairs: keypairs}, trusted(keypairs)
	var groups []issuer.Group
	var applied []keyConfig
	// With a single key, which every group has already, no update changes anything. That saves a preview.
	settled := len(live) == 1 && cluster.SigningKeyFile == "" && len(cluster.KeyFiles) == 0
	for _, g := range cluster.Groups {
		if !g.APIServer {
			continue
		}
		text, err := read(nodeupConfig(g))
		if errors.Is(err, fs.ErrNotExist) {
			continue // no update has made this group yet
		} else if err != nil {
			return Keys{}, err
		}
		config, err := parseKeyConfig(g, text)
		if err != nil {
			return Keys{}, err
		}
		groups, applied = append(groups, g), append(applied, config)
		settled = settled && config.primary == live[0].ID && len(config.kops) == 1 && !config.hasOwn
	}
	if len(groups) == 0 {
		return Keys{}, errors.New("kOps' state store has no nodeup configuration for any group of API servers")
	}
	var changes []change
	if !settled {
		var err error
		if changes, err = preview(); err != nil {
			return Keys{}, err
		}
	}
	kids := map[string]string{}
	for i, g := range groups {
		next, err := applied[i].after(changes, g, read)
		if err != nil {
			return Keys{}, err
		}
		// The next configuration has the keys of the trusted keypairs, in their order.
		if len(next.kops) != len(live) {
			return Keys{}, fmt.Errorf("kOps trusts %d service-account keypairs, but would give the group %s %d: someone may be changing them", len(live), g.Name, len(next.kops))
		}
		for i, keypair := range live {
			kids[keypair.ID] = next.kops[i]
		}
		applied[i].nameDistrusted(keypairs, kids)
		keys.Applied, keys.Next = append(keys.Applied, applied[i].boot(g, kids)), append(keys.Next, next.boot(g, kids))
	}
	keys.Keyset, keys.Odd = keyset(keypairs, kids), oddities(keypairs, kids, cluster)
	return keys, nil
}

// keyConfig is what a nodeup configuration says about keys.
type keyConfig struct {
	// kops are the kids of kOps' keys, and primary is the ID of the keypair that signs.
	kops    []string
	primary string
	// own has the keys of the user's own, and hasOwn and ownSigns say if there are any.
	own              BootKeys
	hasOwn, ownSigns bool
}

func (c keyConfig) after(changes []change, g issuer.Group, read readFile) (keyConfig, error) {
	i := slices.IndexFunc(changes, func(c change) bool { return c.task == nodeupTask(g) })
	if i < 0 {
		return c, nil
	}
	_, text, err := changes[i].contents(read, nodeupConfig(g))
	if err != nil {
		return keyConfig{}, err
	}
	return parseKeyConfig(g, text)
}

// nameDistrusted adds to kids, which has the trusted keypairs by ID, those that were distrusted since
// this configuration was written. It lists its keys in the order of their IDs, so each one that isn't
// trusted any more belongs to a distrusted keypair between its trusted neighbours.
func (c keyConfig) nameDistrusted(keypairs []Keypair, kids map[string]string) {
	rest := c.kops
	var between []Keypair
	name := func(unnamed []string, last bool) {
		for i, keypair := range c.stillIn(between, len(unnamed), last) {
			kids[keypair.ID] = unnamed[i]
		}
	}
	for _, keypair := range keypairs {
		if keypair.Subject == "" {
			continue
		}
		if keypair.Distrusted != "" {
			between = append(between, keypair)
		} else if at := slices.Index(rest, kids[keypair.ID]); at >= 0 {
			name(rest[:at], false)
			rest, between = rest[at+1:], nil
		}
	}
	name(rest, true)
}

// stillIn returns the n of these distrusted keypairs that the configuration has, or none if that is in doubt.
// They are its signer, and those that were distrusted last. After its last trusted key that says
// nothing, as a keypair there may be newer than the configuration.
func (c keyConfig) stillIn(distrusted []Keypair, n int, last bool) []Keypair {
	if n == 0 || len(distrusted) < n {
		return nil
	}
	rank := func(k Keypair) string {
		if k.ID == c.primary {
			return "signer" // sorts after any time
		} else if last {
			return ""
		}
		return k.Distrusted
	}
	ranked := slices.SortedFunc(slices.Values(distrusted), func(a, b Keypair) int { return cmp.Compare(rank(b), rank(a)) })
	if len(ranked) > n && rank(ranked[n-1]) == rank(ranked[n]) {
		return nil
	}
	return slices.SortedFunc(slices.Values(ranked[:n]), oldestFirst)
}

// boot takes the kids of the keypairs, by ID.
func (c keyConfig) boot(g issuer.Group, kids map[string]string) BootKeys {
	keys := BootKeys{Group: g.Name, Accepts: slices.Concat(c.kops, c.own.Accepts), Signer: kids[c.primary], Unread: c.own.Unread}
	if c.ownSigns {
		keys.Signer = c.own.Signer
	} else if len(c.kops) == 1 {
		keys.Signer = c.kops[0]
	}
	return keys
}

type fileAsset struct {
	Name, Path, Content string
	IsBase64            bool
}

func parseKeyConfig(g issuer.Group, text string) (keyConfig, error) {
	var nodeup struct {
		KeypairIDs      map[string]string
		FileAssets      []fileAsset
		APIServerConfig struct {
			ServiceAccountPublicKeys string
			KubeAPIServer            struct {
				ServiceAccountKeyFile        []string
				ServiceAccountSigningKeyFile string
			}
		}
	}
	if yaml.Unmarshal([]byte(text), &nodeup) != nil {
		return keyConfig{}, fmt.Errorf("reading the nodeup configuration of the group %s: %w", g.Name, errNotYAML)
	}
	c := keyConfig{kops: keyIDs(nodeup.APIServerConfig.ServiceAccountPublicKeys), primary: nodeup.KeypairIDs[keysetName]}
	if len(c.kops) == 0 {
		return keyConfig{}, fmt.Errorf("the nodeup configuration of the group %s has no service-account key", g.Name)
	}
	ownKeys := func(path string) []string {
		c.hasOwn = true
		kids := keyIDs(contentAt(nodeup.FileAssets, path))
		if len(kids) == 0 && !slices.Contains(c.own.Unread, path) {
			c.own.Unread = append(c.own.Unread, path)
		}
		return kids
	}
	server := nodeup.APIServerConfig.KubeAPIServer
	for _, path := range server.ServiceAccountKeyFile {
		kids := ownKeys(path)
		c.own.Accepts = append(c.own.Accepts, kids...)
	}
	if c.ownSigns = server.ServiceAccountSigningKeyFile != ""; c.ownSigns {
		if kids := ownKeys(server.ServiceAccountSigningKeyFile); len(kids) > 0 {
			c.own.Signer = kids[0]
		}
	}
	return c, nil
}

// contentAt returns what file assets put at a path, or "". As for nodeup, the first one counts.
func contentAt(assets []fileAsset, path string) string {
	i := slices.IndexFunc(assets, func(a fileAsset) bool { return cmp.Or(a.Path, "/srv/kubernetes/assets/"+a.Name) == path })
	switch {
	case i < 0:
		return ""
	case assets[i].IsBase64:
		content, _ := base64.RawStdEncoding.DecodeString(assets[i].Content) // nodeup fails on what this can't decode
		return string(content)
	}
	return assets[i].Content
}

// keyIDs returns the kids of the keys in a PEM file, which it reads as the API server does.
func keyIDs(pem string) []string {
	keys, _ := keyutil.ParsePublicKeysPEM([]byte(pem)) // the only error is for a file without any
	var kids []string
	for _, key := range keys {
		if der, err := x509.MarshalPKIXPublicKey(key); err == nil {
			sum := sha256.Sum256(der)
			kids = append(kids, base64.RawURLEncoding.EncodeToString(sum[:]))
		}
	}
	return kids
}
