package rollout

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

const (
	oldIssuer = "https://api.internal.model.example.com"
	newIssuer = "https://oidc.s3.eu-central-1.amazonaws.com/model"
	newStore  = "s3://oidc/model"
)

// world is a model of a kOps cluster. It judges the engine by its own reading of
// the safety rule, and shares no logic with it beyond how kOps renders issuers.
type world struct {
	rand *rand.Rand
	time time.Time

	groups []issuer.Group
	// label is the group label of every Node. Most clusters have none.
	label string
	// spec is in the state store. completed is what `get cluster --full` shows, and
	// template what instances boot with: an update writes them one after the other.
	spec, completed, template issuer.Fields
	revision, stamp           int
	instances                 []*instance
	pods                      []*pod
	record                    []byte
	published                 bool
	serial                    int

	// keys is nil unless the key is rotated. The lists of issuers, and the pods' issuers, then have kids.
	keys *keyring

	// templates counts the versions of the launch template, and foreignChanges those that are somebody else's.
	templates, foreignChanges int
	// bootKey is the signing key that a new instance would get, if it is not the servers'.
	bootKey string
	// uses are the roles that pods use, trusting those that trust OLD, and left those that the last edit was told to leave.
	uses           []inventory.RoleUse
	trusting, left []string
	cdn            string
	// retired lists what was cleaned up, and blocking is what that finds.
	retired  []oidc.Retirement
	blocking issuer.Checks
	// onServers is what replacing the servers would erase.
	onServers issuer.Checks
	// visited is true if the logs of the first servers show a verifier outside.
	visited bool
	// tweak makes the spec differ from the usual.
	tweak func(*issuer.Cluster)

	// onPass is told of each stretch of time that goes by.
	onPass func(time.Duration)

	// outsider is a client that nothing inside the cluster can see, with an OLD token.
	outsider bool
	// The chances, at each call, of a passing error, a kill, a replacement by the autoscaler, and the loss of the lock.
	faults, kills, replacements, lockLosses float64
	kill                                    context.CancelCauseFunc
	// loseLock is nil unless the engine holds the lock.
	loseLock context.CancelCauseFunc
	lastLook time.Time
	// still stops what happens by chance, and makes calls take no time.
	still bool
	// failing is the id of a check that fails.
	failing string
	// writes lists what the engine has changed.
	writes []string
	// killAfter is the number of the write that is the engine's last, or zero.
	killAfter int

	// broken is true while a cluster that started out broken has not been whole, under a pinned issuer, once.
	broken bool
	// hideInitial and hideHolders blind the engine, which takes out the trust stage or the gate.
	hideInitial, hideHolders bool
	failure                  string
	terminations             int
}

type instance struct {
	id, group         string
	controlPlane      bool
	issuers           issuer.Issuers
	plain, audits     bool
	templates         int
	cordoned, unready bool
	// detached is true once a surge instance has been launched in its place.
	detached bool
	upAt     time.Time
	// A terminated instance shows until goneAt, and signs until deadAt.
	endedAt, goneAt, deadAt time.Time
	attempts, errors, stale float64
}

// pod uses a token of issuer. kubelet last wrote one of file at renewed.
type pod struct {
	name, issuer, file string
	system, reloads    bool
	created, renewed   time.Time
}

// renewAfter is the age at which kubelet replaces a default token.
const renewAfter = 48 * time.Minute

var (
	errKilled  = errors.New("killed")
	errPassing = errors.New("a passing error")
	errLost    = errors.New("lost the lock")
)

func newWorld(seed uint64) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 1)), time: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	for i := range []int{1, 3, 3, 3}[w.rand.IntN(4)] {
		w.groups = append(w.groups, issuer.Group{Name: fmt.Sprint("cp-", i), ControlPlane: true, APIServer: true, MinSize: 1})
	}
	if w.chance(0.25) {
		w.groups = append(w.groups, issuer.Group{Name: "api", APIServer: true, MinSize: 1 + w.rand.IntN(2)})
	}
	if w.chance(0.3) {
		w.spec.Issuer = oldIssuer
	}
	if w.chance(0.2) {
		w.spec.Additional = []string{"https://other.example.com"}
	}
	w.completed, w.template = w.spec, w.spec
	for _, g := range w.groups {
		for range g.MinSize {
			w.launch(g.Name, g.ControlPlane).upAt = w.time
		}
	}
	for i := range 4 {
		w.pods = append(w.pods, w.start(i%2 == 0))
	}
	return w
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) seconds(low, high int) time.Duration {
	return time.Duration(low+w.rand.IntN(high-low+1)) * time.Second
}

func (w *world) describe(f issuer.Fields) issuer.Cluster {
	c := issuer.Cluster{
		Name: "model.example.com", Cloud: "aws", Region: "eu-central-1", KubernetesVersion: "1.34.3",
		StateStores: []string{"s3://state/model.example.com"}, DefaultIssuer: oldIssuer, Fields: f, Groups: w.groups,
	}
	if w.tweak != nil {
		w.tweak(&c)
	}
	return c
}

// booting is what a new instance signs with and accepts.
func (w *world) booting() issuer.Issuers {
	if w.keys != nil {
		return w.keys.applied
	}
	return w.describe(w.template).Issuers()
}

// old is what the cluster signed with at first.
func (w *world) old() string {
	if w.keys != nil {
		return firstKID
	}
	return oldIssuer
}

func (w *world) launch(group string, controlPlane bool) *instance {
	w.serial++
	i := &instance{
		id: fmt.Sprint("i-", w.serial), group: group, controlPlane: controlPlane,
		issuers: w.booting(), plain: w.plain(), audits: w.template.Audit, templates: w.templates, upAt: w.time.Add(w.seconds(70, 200)),
	}
	w.instances = append(w.instances, i)
	return i
}

func (w *world) end(i *instance) {
	i.endedAt, i.goneAt = w.time, w.time.Add(w.seconds(0, 20))
	i.deadAt = i.goneAt.Add(w.seconds(0, 45))
	if !i.detached {
		w.launch(i.group, i.controlPlane)
	}
}

func (w *world) up(i *instance) bool { return i.endedAt.IsZero() && !w.time.Before(i.upAt) }

func (w *world) signing(i *instance) bool {
	return w.up(i) || !i.endedAt.IsZero() && w.time.Before(i.deadAt)
}

func (w *world) those(match func(*instance) bool) []*instance {
	var found []*instance
	for _, i := range w.instances {
		if match(i) {
			found = append(found, i)
		}
	}
	return found
}

// start makes a pod, with a token from any server that signs. It returns nil if there is none.
func (w *world) start(system bool) *pod {
	signers := w.those(w.signing)
	if len(signers) == 0 {
		return nil
	}
	w.serial++
	signer := signers[w.rand.IntN(len(signers))].issuers[0]
	return &pod{name: fmt.Sprint("pod-", w.serial), system: system, reloads: w.chance(0.7), created: w.time, renewed: w.time, issuer: signer, file: signer}
}

// useTokens has kubelet renew the tokens that are due, and each pod call a server.
func (w *world) useTokens() {
	for _, p := range w.pods {
		due, stale := w.time.Sub(p.renewed) >= renewAfter, !p.reloads && w.time.Sub(p.created) > audit.StaleAfter
		if !due && !stale {
			continue
		}
		up := w.those(w.up)
		if len(up) == 0 {
			return
		}
		server := up[w.rand.IntN(len(up))]
		if due {
			if p.file, p.renewed = server.issuers[0], w.time; p.reloads {
				p.issuer = p.file
			}
		}
		if stale {
			server.stale++
		}
	}
}

func (w *world) restart(index int) {
	if p := w.start(w.pods[index].system); p != nil {
		w.pods[index] = p
	}
}

// pass lets time go by, with all that happens by itself.
func (w *world) pass(d time.Duration) {
	w.time = w.time.Add(d)
	w.instances = slices.DeleteFunc(w.instances, func(i *instance) bool { return !i.endedAt.IsZero() && !w.signing(i) })
	whole := true
	for _, i := range w.instances {
		if !w.up(i) {
			whole = false
			continue
		}
		i.attempts += 20 * d.Seconds()
		if w.outsider && !slices.Contains(i.issuers, w.old()) {
			i.errors += 2 * d.Seconds()
		}
	}
	if whole && w.chance(w.replacements) {
		w.end(w.instances[w.rand.IntN(len(w.instances))])
	}
	if !w.still && w.chance(0.05) {
		w.restart(w.rand.IntN(len(w.pods)))
	}
	if w.onPass != nil {
		w.onPass(d)
	}
	w.useTokens()
	w.judge()
}

// judge fails the run if a token of any pod or signer would be rejected by a
// server that runs, boots, or could boot.
func (w *world) judge() {
	rejected := ""
	reject := func(who string, list issuer.Issuers) {
		for _, p := range w.pods {
			if !slices.Contains(list, p.issuer) && !w.keys.lostWithTheLeak(p.issuer) {
				rejected = fmt.Sprintf("%s rejects the token of %s, of %s", who, p.name, p.issuer)
			}
		}
		for _, i := range w.instances {
			if w.signing(i) && !slices.Contains(list, i.issuers[0]) {
				rejected = fmt.Sprintf("%s rejects what %s signs, %s", who, i.id, i.issuers[0])
			}
		}
	}
	for _, i := range w.instances {
		reject(i.id, i.issuers)
	}
	reject("the launch template", w.booting())
	if w.keys != nil && w.keys.irsa {
		reject("STS", w.keys.cachedBySTS(w.time))
	}
	w.broken = w.broken && (rejected != "" || w.plain())
	// What a server rejects that was booted the plain way is not the engine's doing.
	if rejected != "" && !w.broken && len(w.those(func(i *instance) bool { return i.plain })) == 0 {
		w.fail("%s", rejected)
	}
}

func (w *world) fail(format string, args ...any) {
	if w.failure == "" {
		w.failure = w.time.Format(time.TimeOnly) + ": " + fmt.Sprintf(format, args...)
	}
}

// call is the start of anything that the engine asks of the world. It may fail, or be the engine's last.
func (w *world) call(ctx context.Context) error {
	if ctx.Err() == nil && !w.still {
		w.pass(w.seconds(0, 2))
		if w.chance(w.kills) {
			w.kill(errKilled)
		}
		if w.loseLock != nil && w.chance(w.lockLosses) {
			w.loseLock(errLost)
			w.loseLock = nil
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if w.chance(w.faults) || len(w.those(func(i *instance) bool { return i.controlPlane && w.up(i) })) == 0 {
		return errPassing
	}
	return nil
}

// write is call for a change, which takes the lock.
func (w *world) write(ctx context.Context, what string) error {
	if err := w.call(ctx); err != nil {
		return err
	}
	if w.writes = append(w.writes, what); w.loseLock == nil {
		w.fail("a change without the lock: %s", what)
	}
	if len(w.writes) == w.killAfter {
		w.kill(errKilled)
	}
	return nil
}

// steps makes one change after the other, and can be cut short before, between and after them.
func (w *world) steps(ctx context.Context, what string, steps ...func()) error {
	for _, step := range steps {
		if err := w.write(ctx, what); err != nil {
			return err
		}
		step()
		w.judge()
	}
	// Kills are likelier here than the number of calls would have it: this is where they hurt.
	if w.chance(10 * w.kills) {
		w.kill(errKilled)
	}
	return w.call(ctx)
}

// plain reports whether instances boot with IRSA turned on the plain way.
func (w *world) plain() bool {
	return w.keys == nil && w.template.Discovery != nil && w.template.Issuer == ""
}

// breakIt turns on IRSA the plain way, and replaces the first server.
func (w *world) breakIt() {
	w.spec = issuer.Fields{Additional: w.spec.Additional, Discovery: &issuer.Discovery{Store: newStore, EnableProvider: true}}
	w.completed, w.broken, w.published = w.spec, true, true
	w.setTemplate(w.spec)
	w.end(w.instances[0])
	w.pass(5 * time.Minute)
	w.restart(0)
}

// clone returns a copy in which nothing happens by chance.
func (w *world) clone() *world {
	c := *w
	c.rand, c.still, c.writes, c.instances, c.pods = rand.New(rand.NewPCG(1, 1)), true, nil, nil, nil
	c.faults, c.kills, c.replacements, c.lockLosses = 0, 0, 0, 0
	for _, i := range w.instances {
		c.instances = append(c.instances, new(*i))
	}
	for _, p := range w.pods {
		c.pods = append(c.pods, new(*p))
	}
	return &c
}

// setTemplate gives the launch template a new version, unless it stays the same.
func (w *world) setTemplate(f issuer.Fields) {
	if !w.template.Equal(f) {
		w.templates++
	}
	w.template = f
}
