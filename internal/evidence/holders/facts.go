// Package holders decides who may still hold a token of the outgoing issuer or key.
// Its comments say "issuer" for either, except where the two differ.
// It is pure: Facts go in, verdicts and the gate's checks come out.
package holders

import (
	"hash/crc32"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// Question is what is asked, and how strictly.
type Question struct {
	// Outgoing may be empty in a forecast: then every issuer is outgoing.
	Outgoing string
	// Keys is not nil if a token goes by its key. Outgoing is then issuer.OldKey or issuer.NewKey, and Accepted is not used.
	Keys *Keys
	// Accepted is what any server accepts. Empty means not known.
	Accepted issuer.Issuers
	// SwitchTime is zero in a forecast.
	SwitchTime time.Time
	Strict     bool
	// Window is how long the stale-token counters must stay flat. Zero means a minute more than Facts.LongestWatch.
	Window time.Duration
	// NodeProbe, ScanSecrets and AuditLogs say which sources were consulted. The last is about shipped logs.
	NodeProbe, ScanSecrets, AuditLogs bool
	// Outlook asks what the gate will say in the end. The checks are those that time alone won't clear, also in a forecast.
	Outlook bool
	// LogsWillClear tells a forecast that the servers will have logs that can clear pods.
	LogsWillClear bool
}

// Facts is what was seen. Each error says why the fields before it are incomplete.
type Facts struct {
	// Now is the cluster's time, from before anything else was looked at.
	Now time.Time
	// Pods are all that are neither finished nor mirror pods.
	Pods []*Pod
	// Finished has the other pods by UID, and when each ended if that is known. Tokens that are bound to them are still valid.
	Finished map[string]time.Time
	// Nodes has every Node that exists, by name.
	Nodes map[string]*Node
	// HasAccount reports whether the ServiceAccount NAMESPACE/NAME exists.
	HasAccount func(account string) bool

	// Mints reports whether an account may create tokens.
	Mints func(account string) bool
	// HasRights reports whether RBAC gives an account more than it gives to all.
	HasRights func(account string) bool
	MintsErr  error

	// Objects have a token pasted into them. Gaps are the places that could not be searched.
	Objects []Object
	Gaps    []Gap

	Legacy Legacy

	// Opened is the reading that opened the stale-token window, if any.
	Opened, Counters []issuer.Counters
	CountersErr      error

	// LongestWatch is how long any server keeps a watch that asks for no time-out.
	LongestWatch time.Duration

	// Audit.Servers is empty if no server keeps a log, and else has every server. AuditErr is about shipped logs.
	Audit    audit.Log
	AuditErr error
	// LogsSkipped is true if the servers have logs that were left unread.
	LogsSkipped bool

	// Seen is what earlier runs remembered.
	Seen issuer.Seen
	// Searched says which objects were searched for tokens.
	Searched []string

	// Self is nil unless this run is known to the cluster as a service account.
	Self *Self
}

// Pod is the little that is kept of a pod.
type Pod struct {
	issuer.PodRef
	Node string
	// Workload is KIND/NAME, and Account is NAMESPACE/NAME.
	Workload, Account string
	// Born is a time before which the pod had no token and ran nothing.
	Born time.Time
	// Deleted is the end of a terminating pod's grace period.
	Deleted time.Time
	// Tokens are the projected tokens that its containers mount.
	Tokens []Token
	// Uses lists the Secrets and ConfigMaps that it mounts or takes variables from, and the pod itself if it is an Object.
	Uses []Reference
	// Obstacle is why it would not come back if it were evicted.
	Obstacle *kube.Obstacle
	// IP and HostIP tie a request in the logs to the pod.
	IP, HostIP Address
	System     bool
	// Ours is true for a pod of the product's own verify Job.
	Ours bool
}

// Address stands for an IP address, in less room. It is zero for none.
type Address uint32

// AddressOf returns the Address of an IP address in text.
func AddressOf(ip string) Address {
	return Address(crc32.ChecksumIEEE([]byte(ip)))
}

// Token is a token that a pod asks kubelet for.
type Token struct {
	// Path is where a container sees it.
	Path     string
	Audience string
	Life     time.Duration
	// SubPath is true if a container mounts it with subPath, and so never sees it renewed.
	SubPath bool
}

// Node is the little that is kept of a node.
type Node struct {
	Name    string
	Created time.Time
	State   kube.NodeState
	// Unready says why the node is not Ready.
	Unready string
	// OnlyNetwork is true if all that it lacks is its CNI, so that it still runs host-network pods.
	OnlyNetwork bool
	Windows     bool
	// Reading is nil if the node needed no probe.
	Reading *probe.Reading
}
