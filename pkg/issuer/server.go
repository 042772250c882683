package issuer

import "time"

// Server is one API server, as the cluster shows it.
type Server struct {
	// Node is the name of its node; for a server that has lost its Node
	// object, whatever still identifies it.
	Node string `json:"node"`
	// Issuers is empty if the server could not be asked; Problem says why.
	Issuers Issuers `json:"issuers"`
	// Keys are the kids of the keys that it accepts, the signer first. They are empty unless they were asked for.
	Keys []string `json:"keys,omitempty"`
	// ID differs between any two instances, even if a node name is used again.
	ID string `json:"id,omitempty"`
	// Group is its kOps instance group.
	Group string `json:"group,omitempty"`
	// ControlPlane is true if the instance also runs etcd.
	ControlPlane bool `json:"controlPlane"`
	// Version is the Kubernetes version that it reports, such as "v1.34.3".
	Version string `json:"version,omitempty"`
	// Audiences is its --api-audiences flag.
	Audiences []string `json:"audiences,omitempty"`
	// Ready is true if its node is Ready and it passes /readyz and /readyz/etcd.
	Ready bool `json:"ready"`
	// Serving is true if it passes /readyz/etcd, whatever its node's condition.
	Serving bool `json:"serving"`
	// Cordoned is true if a replacement has begun: its node is unschedulable, or has kOps' taint for that.
	Cordoned bool `json:"cordoned,omitempty"`
	// Leaving is true if its Node is gone or being deleted, but it may still sign.
	Leaving bool `json:"leaving,omitempty"`
	// Problem says why it is not Ready, or why Issuers is empty.
	Problem string `json:"problem,omitempty"`
}

// Counters is a reading of one API server's authentication metrics.
type Counters struct {
	// Server is the server's ID.
	Server string `json:"server"`
	Node   string `json:"node"`
	// At is the time of the reading, by the cluster's clock.
	At time.Time `json:"at"`
	// Started is when the process started, and so when its counters were zero.
	Started time.Time `json:"started"`
	// Attempts counts all authentication attempts.
	Attempts float64 `json:"attempts"`
	// Errors counts the attempts with result="error", which is how a rejected issuer shows.
	Errors float64 `json:"errors"`
	// Stale counts uses of default pod tokens that are more than 3607 s old.
	Stale float64 `json:"stale"`
}

// Baseline is how the system pods behaved before a stage. Healthy clusters have
// some restarts and log some rejections, so checks compare with this and not with zero.
type Baseline struct {
	At time.Time `json:"at"`
	// Restarts is the sum of container restarts by pod UID, where it isn't zero.
	Restarts map[string]int `json:"restarts,omitempty"`
	// Rejections is the rate of logged rejections, per minute and pod, by
	// workload (NAMESPACE/NAME), where it isn't zero.
	Rejections map[string]float64 `json:"rejections,omitempty"`
}
