package cluster

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kube/apiserver"
	"issuer-migrate/pkg/issuer"
)

// logHistory is how far before the switch time rotated logs are read. It takes in a job that runs once a day.
const logHistory = 25 * time.Hour

func longestWatch(servers []issuer.Server, settings map[string]apiserver.Settings) (longest time.Duration) {
	for _, server := range servers {
		longest = max(longest, cmp.Or(settings[server.ID].LongestWatch, apiserver.DefaultLongestWatch))
	}
	return cmp.Or(longest, apiserver.DefaultLongestWatch)
}

func keepsLogs(servers []issuer.Server, settings map[string]apiserver.Settings) bool {
	return slices.ContainsFunc(servers, func(s issuer.Server) bool { return settings[s.ID].Audits() })
}

// auditLog reads the logs by themselves. It goes by Servers, AuditLogs, AuditPolicy and SwitchTime of the search.
// A server's log that can't be read has its error in the result's Servers.
func (c *Cluster) auditLog(ctx context.Context, s Search) (audit.Log, error) {
	now, err := c.Now(ctx)
	if err != nil {
		return audit.Log{}, err
	}
	settings, err := c.fleet.Settings(ctx)
	if err != nil {
		return audit.Log{}, err
	}
	return c.readAuditLogs(ctx, s, slices.DeleteFunc(slices.Clone(s.Servers), gone), settings, nil, now)
}

// readAuditLogs reads what is new in the servers' logs and the shipped ones. The error is about the latter.
func (c *Cluster) readAuditLogs(ctx context.Context, s Search, servers []issuer.Server, settings map[string]apiserver.Settings, counters []issuer.Counters, now time.Time) (audit.Log, error) {
	if s.SkipServerLogs || !keepsLogs(servers, settings) {
		servers = nil
	}
	var readable []audit.Server
	var unread []audit.Coverage
	for _, server := range servers {
		flags, known := settings[server.ID]
		err := audit.NotServed(flags.Unreadable())
		if !known {
			err = errors.New("there is no mirror pod to say where it is") // a kubelet soon makes another
		}
		if err != nil {
			unread = append(unread, audit.Coverage{Server: server.ID, Node: server.Node, Err: err})
			continue
		}
		base := c.client.CoreV1().RESTClient().Get().Resource("nodes").Name(server.Node).SubResource("proxy", "logs").URL()
		log := audit.Server{
			ID: server.ID, Node: server.Node, Signer: server.Issuers.Signer(), LongestWatch: flags.LongestWatch, Policy: policyOf(ctx, flags, s),
			Files: apiserver.NodeLogs{HTTP: c.http, Base: base}, Path: path.Clean(flags.AuditLog), Horizon: cmp.Or(s.SwitchTime, now).Add(-logHistory),
		}
		if len(server.Keys) > 0 {
			log.Key = server.Keys[0]
		}
		if i := slices.IndexFunc(counters, func(c issuer.Counters) bool { return c.Server == server.ID }); i >= 0 {
			log.Started = counters[i].Started
		}
		readable = append(readable, log)
	}
	if len(readable)+len(s.AuditLogs) > 0 {
		c.say("reading audit logs")
	}
	log, err := c.logs.Read(ctx, readable, s.AuditLogs)
	log.Servers = append(log.Servers, unread...)
	return log, err
}

// leastTemporaryPolicy is what the temporary policy of every release logs.
const leastTemporaryPolicy = `kind: Policy
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: Metadata, resources: [{group: "", resources: [serviceaccounts/token]}]}
`

// policyOf returns nil where it is not known what the server leaves out of its log.
func policyOf(ctx context.Context, flags apiserver.Settings, s Search) *audit.Policy {
	text := ""
	if s.AuditPolicy != nil {
		text = s.AuditPolicy(ctx, flags.AuditPolicy)
	}
	if text == "" && flags.AuditPolicy == audit.TemporaryPolicyPath {
		text = leastTemporaryPolicy
	}
	policy, err := audit.ParsePolicy(text)
	if err != nil || flags.AuditMode == "batch" { // a batch is dropped when its buffer is full
		return nil
	}
	return policy
}
