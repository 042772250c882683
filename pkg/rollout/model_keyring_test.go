package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

const (
	firstKID = "kid-2"
	// stsCache is how long the model's STS keeps the published keys.
	stsCache = 55 * time.Minute
)

// keyring is kOps' keyset, and what follows from it.
type keyring struct {
	keyset []issuer.Key
	// issuers are those of every server.
	issuers issuer.Issuers
	// applied is what instances boot with, the signer first.
	applied issuer.Issuers
	// irsa is true if keys are published. published says since when each has been, and withdrawn when the others were taken out.
	irsa                 bool
	published, withdrawn map[string]time.Time
	// byUser is true if kOps doesn't publish them. cacheFor is what the response says.
	byUser   bool
	cacheFor time.Duration
	// leaked has the kids of the keys that the user has called compromised.
	leaked []string
	odd    []string
	made   int
}

// withKeys turns a new world into one whose names are keys. With spare it trusts an older key too.
func (w *world) withKeys(irsa, spare bool) *world {
	k := &keyring{irsa: irsa, published: map[string]time.Time{}, withdrawn: map[string]time.Time{}}
	long := w.time.AddDate(-2, 0, 0)
	k.keyset = []issuer.Key{{ID: "1", KID: "kid-1", Created: long, Distrusted: !spare}, {ID: "2", KID: firstKID, Created: long, Primary: true}}
	if w.keys, k.applied = k, k.next(); irsa {
		w.spec.Issuer, w.spec.Discovery = newIssuer, &issuer.Discovery{Store: newStore, EnableProvider: true}
		w.completed, w.template, w.published = w.spec, w.spec, true
	}
	k.issuers = w.describe(w.spec).Issuers()
	for _, kid := range k.applied {
		k.published[kid] = long
	}
	for _, i := range w.instances {
		i.issuers = k.applied
	}
	for _, p := range w.pods {
		p.issuer, p.file = firstKID, firstKID
	}
	return w
}

func (k *keyring) key(id string) *issuer.Key {
	return &k.keyset[slices.IndexFunc(k.keyset, func(key issuer.Key) bool { return key.ID == id })]
}

func (k *keyring) next() (kids issuer.Issuers) {
	for _, key := range k.keyset {
		if key.Primary {
			kids = slices.Insert(kids, 0, key.KID)
		} else if !key.Distrusted {
			kids = append(kids, key.KID)
		}
	}
	return kids
}

// read has the kid of a distrusted key only until the next update, as kOps' state has.
func (k *keyring) read() kops.Keys {
	boot := func(kids issuer.Issuers) []kops.BootKeys {
		return []kops.BootKeys{{Group: "cp", Signer: kids[0], Accepts: slices.Sorted(slices.Values(kids))}}
	}
	keyset := slices.Clone(k.keyset)
	for i, key := range keyset {
		if key.Distrusted && !k.applied.Accepts(key.KID) {
			keyset[i].KID = ""
		}
	}
	return kops.Keys{Applied: boot(k.applied), Next: boot(k.next()), Keyset: keyset, Odd: k.odd}
}

func (k *keyring) pending() bool {
	unpublished := !slices.Equal(slices.Sorted(maps.Keys(k.published)), slices.Sorted(slices.Values(k.next())))
	return !slices.Equal(k.next(), k.applied) || unpublished && !k.byUser
}

func (k *keyring) lostWithTheLeak(kid string) bool { return k != nil && slices.Contains(k.leaked, kid) }

// cachedBySTS returns the keys that STS is sure to know. After a leak it gets no time for that.
func (k *keyring) cachedBySTS(now time.Time) (kids issuer.Issuers) {
	for kid, since := range k.published {
		if now.Sub(since) >= stsCache || len(k.leaked) > 0 {
			kids = append(kids, kid)
		}
	}
	return kids
}

func (w *world) applyKeys() {
	if k := w.keys; k != nil && !slices.Equal(k.applied, k.next()) {
		k.applied = k.next()
		w.templates++
		w.stamp++
	}
}

func (w *world) publishKeys() {
	k := w.keys
	if k.byUser {
		return
	}
	for _, key := range k.keyset {
		if _, has := k.published[key.KID]; key.Distrusted && has {
			delete(k.published, key.KID)
			k.withdrawn[key.KID] = w.time
		} else if !key.Distrusted && !has {
			k.published[key.KID] = w.time
		}
	}
}

func (w *world) makeKey() {
	k, n := w.keys, len(w.keys.keyset)+1
	k.keyset = append(k.keyset, issuer.Key{ID: fmt.Sprint(n), KID: fmt.Sprint("kid-", n), Created: w.time})
	w.stamp++
}

func (w *world) promote(id string) {
	for i := range w.keys.keyset {
		w.keys.keyset[i].Primary = w.keys.keyset[i].ID == id
	}
	w.stamp++
}

func (w *world) CreateKey(ctx context.Context) error {
	return w.steps(ctx, "key", func() {
		if last := w.keys.keyset[len(w.keys.keyset)-1]; last.KID != firstKID && !last.Distrusted && !w.keys.lostWithTheLeak(last.KID) {
			w.fail("a second key was made")
		}
		w.keys.made++
		w.makeKey()
	})
}

func (w *world) PromoteKey(ctx context.Context, id string) error {
	if w.keys.key(id).Distrusted {
		w.fail("the distrusted key %s was promoted", id)
		return errors.New("keypair is distrusted")
	}
	return w.steps(ctx, "key", func() { w.promote(id) })
}

func (w *world) DistrustKey(ctx context.Context, id string) error {
	if w.keys.key(id).Primary {
		w.fail("the primary key %s was distrusted", id)
		return errors.New("cannot distrust the primary keypair")
	}
	return w.steps(ctx, "key", func() { w.keys.key(id).Distrusted = true; w.stamp++ })
}

func (w *world) TrustKey(ctx context.Context, id string) error {
	if w.keys.lostWithTheLeak(w.keys.key(id).KID) {
		w.fail("the leaked key %s was restored", id)
	}
	return w.steps(ctx, "key", func() { w.keys.key(id).Distrusted = false; w.stamp++ })
}

func (k boot) Keypairs(ctx context.Context) ([]issuer.Key, error) {
	err := k.w.call(ctx)
	keyset := slices.Clone(k.w.keys.keyset)
	for i := range keyset {
		keyset[i].KID = ""
	}
	return keyset, err
}

func (k boot) BootDigestBesidesKeys(ctx context.Context, spec kops.Spec) (string, error) {
	return k.BootDigest(ctx, spec)
}

func (k boot) KeysVersion(ctx context.Context, store issuer.Store, _ []issuer.Group) (string, error) {
	return k.StateVersion(ctx, store)
}

func (w *world) ServerKeys(ctx context.Context, servers []issuer.Server) []issuer.Server {
	err, servers := w.call(ctx), slices.Clone(servers)
	for n, s := range servers {
		found := w.those(func(i *instance) bool { return i.id == s.ID && w.up(i) })
		switch {
		case len(s.Issuers) == 0:
		case err != nil || len(found) == 0:
			servers[n].Keys, servers[n].Ready, servers[n].Problem = nil, false, "no answer"
		case w.keys == nil:
			servers[n].Keys = []string{"1"}
		default:
			servers[n].Keys = found[0].issuers
		}
	}
	return servers
}

func (w *world) PublishedKeys(ctx context.Context, _ string) (oidc.Published, error) {
	err, published := w.call(ctx), oidc.Published{CacheFor: w.keys.cacheFor}
	for kid := range w.keys.published {
		published.KIDs = append(published.KIDs, kid)
	}
	return published, err
}

// RefusedBySTS has a shorter memory than cachedBySTS allows for, as a real one may have.
func (w *world) RefusedBySTS(ctx context.Context, _, token string) (bool, error) {
	err := w.call(ctx)
	_, published := w.keys.published[token]
	return err == nil && !published && w.time.Sub(w.keys.withdrawn[token]) > 25*time.Minute, err
}
