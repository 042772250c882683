package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/errgroup"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/apiserver"
	"issuer-migrate/pkg/issuer"
)

// Search says which tokens [Cluster.Holders] looks for, and where.
type Search struct {
	// Outgoing is the issuer on its way out: OLD, or NEW in a rollback. A
	// forecast may leave it empty, and then counts tokens of any issuer.
	Outgoing string
	// Incoming is the issuer that takes its place. Only [Cluster.Verifiers] names it.
	Incoming string
	// Keys is not nil if a token's name is its key, and not its issuer. Outgoing and
	// Incoming are then [issuer.OldKey] and [issuer.NewKey], in either order, and Accepted is not used.
	Keys *KeySearch
	// Accepted is what any server accepts now. A token of another issuer is
	// refused already. Empty means not known.
	Accepted issuer.Issuers
	// SwitchTime is when the last signer of Outgoing was known to be gone. If it
	// is zero the result is a forecast, in which whatever has a token holds.
	SwitchTime time.Time
	// Servers are the API servers whose stale-token counters and audit logs are read.
	Servers []issuer.Server
	// NodeProbe starts a pod on each node to read the tokens there. Without it no pod is started.
	NodeProbe bool
	// ScanSecrets searches workloads, Secrets, ConfigMaps and custom resources for pasted tokens.
	// Pods are searched anyway, and so are the legacy Secrets in a search by key.
	ScanSecrets bool
	// Strict asks of every pod what is asked of system pods: to be proven clear.
	Strict bool
	// SystemNamespaces are namespaces, besides kube-system, whose pods are system pods.
	SystemNamespaces []string
	// AuditLogs are files, folders or pipes with audit logs that were shipped
	// elsewhere. Those that are on the Servers' machines are read anyway.
	AuditLogs []string
	// Outlook asks what the gate will say in the end, with or without a switch time. The checks are then
	// only those that time alone won't clear, under the ids and subjects that the gate will use.
	Outlook bool
	// LogsWillClear tells a forecast that the Servers will have audit logs that can clear pods.
	LogsWillClear bool
	// SkipServerLogs leaves the Servers' own audit logs unread, which can be large.
	SkipServerLogs bool
	// AuditPolicy, if not nil, returns the text of the audit policy that the Servers have at a
	// path, or "". Under a policy that is not known, a pod's silence in the logs proves nothing.
	AuditPolicy func(ctx context.Context, path string) string
	// Window is how long the stale-token counters must stay flat. Zero
	// means a minute more than the longest watch that the Servers allow.
	Window time.Duration
	// Stale is [Evidence.Stale] of an earlier search, or nil.
	Stale []issuer.Counters
	// Seen is [Evidence.Seen] of an earlier search.
	Seen   issuer.Seen
	Probes Probes
}

// KeySearch names signing keys by their kids.
type KeySearch = holders.Keys

// Evidence is what [Cluster.Holders] found.
type Evidence struct {
	// Holders has a verdict on everything that has a token.
	Holders []issuer.Holder
	// Checks is the gate before the drop. In a forecast it says only what could
	// not be seen, and is never open.
	Checks issuer.Checks
	// Stale is the reading that the stale-token window counts from. Keep it for the next search.
	Stale []issuer.Counters
	// Seen replaces [Search.Seen]. Keep it for the next search, whatever becomes of the servers and the switch time.
	Seen issuer.Seen
	// Searched says what was searched, in phrases such as "the audit logs of 3 API servers".
	Searched []string
	// LogsUnread is true if a server's audit log could not be read this time. No pod is to be evicted for that.
	LogsUnread bool
}

// Holders finds who may still hold a token of the outgoing issuer or key. It returns an
// error only if it can't list pods, nodes, accounts and namespaces, or tell the
// servers' flags and its own credentials. Any other
// source that can't be read becomes a check with the result [issuer.Unknown].
func (c *Cluster) Holders(ctx context.Context, s Search) (Evidence, error) {
	if s.Outgoing == "" && !s.SwitchTime.IsZero() {
		return Evidence{}, errors.New("a search with a switch time needs the outgoing issuer")
	}
	if s.Keys != nil && (s.Outgoing == "" || len(s.Keys.Outgoing) == 0 && !s.SwitchTime.IsZero()) {
		return Evidence{}, errors.New("a search by key needs the outgoing keys")
	}
	if s.Window < 0 {
		return Evidence{}, errors.New("the stale-token window can't be negative")
	}
	q := holders.Question{
		Outgoing: s.Outgoing, Keys: s.Keys, Accepted: s.Accepted, SwitchTime: s.SwitchTime, Strict: s.Strict, Window: s.Window,
		NodeProbe: s.NodeProbe, ScanSecrets: s.ScanSecrets, AuditLogs: len(s.AuditLogs) > 0, Outlook: s.Outlook, LogsWillClear: s.LogsWillClear,
	}
	facts, err := c.holderFacts(ctx, s, q)
	if err != nil {
		return Evidence{}, err
	}
	answer := holders.Judge(q, facts)
	return Evidence{Holders: answer.Holders, Checks: answer.Checks, Stale: answer.Opened, Seen: answer.Seen, Searched: answer.Searched, LogsUnread: answer.LogsUnread}, nil
}

func (c *Cluster) holderFacts(ctx context.Context, s Search, q holders.Question) (holders.Facts, error) {
	now, err := c.Now(ctx)
	if err != nil {
		return holders.Facts{}, err
	}
	// Now rounds up, but nothing may count as expired before it has.
	f := holders.Facts{Now: now.Add(-time.Second), Opened: s.Stale, Seen: s.Seen}

	servers := slices.DeleteFunc(slices.Clone(s.Servers), gone)
	var settings map[string]apiserver.Settings
	if len(servers) > 0 {
		if settings, err = c.fleet.Settings(ctx); err != nil {
			return f, err
		}
	}
	f.LongestWatch = longestWatch(servers, settings)
	f.LogsSkipped = s.SkipServerLogs && keepsLogs(servers, settings)
	// The counters come before the logs, so that those have every request that was counted.
	if !s.SkipServerLogs && keepsLogs(servers, settings) || !s.SwitchTime.IsZero() && !f.Now.Before(q.WindowOpens()) {
		f.Counters, f.CountersErr = c.Counters(ctx, servers)
	}

	// Probes come next: a pod from before the switch time that is listed
	// afterwards was there to be read, however long they took.
	readings, err := c.probeNodes(ctx, s.Probes, q)
	if err != nil {
		return f, err
	}

	c.say("listing what holds tokens")
	keys := c.publicKeys(ctx, s)
	var pods inventory.PodList
	var pasted inventory.Found
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		known, err := kube.TakeInventory(groupCtx, c.client)
		if err != nil {
			return err
		}
		f.HasAccount = func(account string) bool {
			namespace, name, _ := strings.Cut(account, "/")
			return known.HasAccount(namespace, name)
		}
		pods, err = inventory.Pods(groupCtx, c.client, known, s.SystemNamespaces, keys)
		return err
	})
	group.Go(func() error {
		nodes, err := inventory.Nodes(groupCtx, c.client, now)
		f.Nodes = make(map[string]*holders.Node, len(nodes))
		for _, node := range nodes {
			node.Reading = readings[node.Name]
			f.Nodes[node.Name] = node
		}
		return err
	})
	group.Go(func() error {
		f.Mints, f.HasRights, f.MintsErr = inventory.Rights(groupCtx, c.client)
		if s.ScanSecrets {
			pasted = inventory.Search(groupCtx, c.client, keys)
		}
		if s.Keys != nil { // last, so that no copy is newer than the list of what it may be a copy of
			var objects []holders.Object
			if f.Legacy, objects = inventory.Legacy(groupCtx, c.client, keys); !s.ScanSecrets {
				pasted.Objects = objects
			}
		}
		return nil
	})
	group.Go(func() error {
		// Not groupCtx: a pipe that is left half read can't be read again.
		f.Audit, f.AuditErr = c.readAuditLogs(ctx, s, servers, settings, f.Counters, now)
		return nil
	})
	group.Go(func() (err error) {
		f.Self, err = c.self(groupCtx, keys)
		return err
	})
	err = cmp.Or(group.Wait(), ctx.Err())
	f.Pods, f.Finished = pods.Running, pods.Finished
	f.Objects, f.Gaps, f.Searched = append(pasted.Objects, pods.Objects...), pasted.Gaps, append([]string{"pods"}, pasted.Searched...)
	return f, err
}

// publicKeys returns the keys that tell a token without a kid, in a search by key.
// Where they can't be read, the key of such a token is not known, and that blocks.
func (c *Cluster) publicKeys(ctx context.Context, s Search) claims.Keys {
	if s.Keys == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var set jose.JSONWebKeySet
	text, err := c.client.CoreV1().RESTClient().Get().AbsPath("/"+issuer.KeysPath).SetHeader("Accept", "*/*").DoRaw(ctx)
	if err = cmp.Or(err, json.Unmarshal(text, &set)); err != nil {
		c.say("the public keys could not be read, so a token without a kid can't be told: %v", err)
	}
	return set.Keys
}

// AWSUsers returns the pods that mount a token for the audience amazonaws.com or
// sts.amazonaws.com, and so depend on the current issuer for their AWS access.
func (c *Cluster) AWSUsers(ctx context.Context) ([]issuer.PodRef, error) {
	return inventory.AWSUsers(ctx, c.client)
}
