package verify

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// DefaultWindow is how long the stale-token counters must stay flat. It covers
// a watch, which authenticates only when it opens, every 5 to 10 minutes.
const DefaultWindow = 15 * time.Minute

// Search says which tokens [Cluster.Holders] looks for, and where.
type Search struct {
	// Outgoing is the issuer on its way out: OLD, or NEW in a rollback. A
	// forecast may leave it empty, and then counts tokens of any issuer.
	Outgoing string
	// Accepted is what any server accepts now. A token of another issuer is
	// refused already. Empty means not known.
	Accepted issuer.Issuers
	// SwitchTime is when the last signer of Outgoing was known to be gone. If it
	// is zero the result is a forecast, in which whatever has a token holds.
	SwitchTime time.Time
	// Servers are the API servers whose stale-token counters are read.
	Servers []issuer.Server
	// NodeProbe starts a pod on each node to read the tokens there. Without it no pod is started.
	NodeProbe bool
	// ScanSecrets searches Secrets and ConfigMaps.
	ScanSecrets bool
	// Strict asks of every pod what is asked of system pods: to be proven clear.
	Strict bool
	// SystemNamespaces are namespaces, besides kube-system, whose pods are system pods.
	SystemNamespaces []string
	// AuditLogs are the paths of audit logs, as JSON lines, plain or gzipped.
	AuditLogs []string
	// Window is how long the stale-token counters must stay flat. Zero means [DefaultWindow].
	Window time.Duration
	// Stale is [Evidence.Stale] of an earlier search, or nil.
	Stale  []issuer.Counters
	Probes Probes
}

// Evidence is what [Cluster.Holders] found.
type Evidence struct {
	// Holders has a verdict on everything that has a token.
	Holders []issuer.Holder
	// Checks is the gate before the drop. In a forecast it says only what could
	// not be seen, and is never open. It also warns of what evicting the holders would cost.
	Checks issuer.Checks
	// Stale is the reading that the stale-token window counts from. Keep it for the next search.
	Stale []issuer.Counters
}

// Holders finds who may still hold a token of the outgoing issuer. It returns an
// error only if it can't list pods, nodes, accounts and namespaces. Any other
// source that can't be read becomes a check with the result [issuer.Unknown].
func (c *Cluster) Holders(ctx context.Context, s Search) (Evidence, error) {
	if s.Outgoing == "" && !s.SwitchTime.IsZero() {
		return Evidence{}, errors.New("a search with a switch time needs the outgoing issuer")
	}
	if s.Window < 0 {
		return Evidence{}, errors.New("the stale-token window can't be negative")
	}
	q := holders.Question{
		Outgoing: s.Outgoing, Accepted: s.Accepted, SwitchTime: s.SwitchTime, Strict: s.Strict, Window: cmp.Or(s.Window, DefaultWindow),
		NodeProbe: s.NodeProbe, ScanSecrets: s.ScanSecrets, AuditLogs: len(s.AuditLogs) > 0,
	}
	facts, err := c.holderFacts(ctx, s, q)
	if err != nil {
		return Evidence{}, err
	}
	answer := holders.Judge(q, facts)
	return Evidence{Holders: answer.Holders, Checks: answer.Checks, Stale: answer.Opened}, nil
}

func (c *Cluster) holderFacts(ctx context.Context, s Search, q holders.Question) (holders.Facts, error) {
	now, err := c.Now(ctx)
	if err != nil {
		return holders.Facts{}, err
	}
	// Now rounds up, but nothing may count as expired before it has.
	f := holders.Facts{Now: now.Add(-time.Second), Opened: s.Stale}

	// Probes come first: a pod from before the switch time that is listed
	// afterwards was there to be read, however long they took.
	readings, err := c.probeNodes(ctx, s.Probes, q)
	if err != nil {
		return f, err
	}

	c.say("listing what holds tokens")
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		known, err := kube.TakeInventory(groupCtx, c.client)
		if err != nil {
			return err
		}
		f.InventoryWarnings = known.Warnings
		f.HasAccount = func(account string) bool {
			namespace, name, _ := strings.Cut(account, "/")
			return known.HasAccount(namespace, name)
		}
		f.Pods, f.Finished, err = inventory.Pods(groupCtx, c.client, known, s.SystemNamespaces)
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
		f.Mints, f.MintsErr = inventory.Minters(groupCtx, c.client)
		if s.ScanSecrets {
			f.Objects, f.ObjectsErr = inventory.Objects(groupCtx, c.client)
		}
		return nil
	})
	group.Go(func() error {
		if !s.SwitchTime.IsZero() && !f.Now.Before(q.WindowOpens()) {
			f.Counters, f.CountersErr = c.Counters(groupCtx, s.Servers)
		}
		f.Audit, f.AuditErr = audit.Read(groupCtx, s.AuditLogs)
		return nil
	})
	return f, cmp.Or(group.Wait(), ctx.Err())
}

// AWSUsers returns the pods that mount a token for the audience amazonaws.com or
// sts.amazonaws.com, and so depend on the current issuer for their AWS access.
func (c *Cluster) AWSUsers(ctx context.Context) ([]issuer.PodRef, error) {
	return inventory.AWSUsers(ctx, c.client)
}
