package issuer

import "time"

// Verdict says how sure we are that something holds no token of the outgoing issuer.
type Verdict string

// The verdicts.
const (
	Clear   Verdict = "clear"  // proven to hold none
	Likely  Verdict = "likely" // holds none, by indirect evidence
	Holds   Verdict = "holds"
	Unclear Verdict = "unknown" // could not be looked at
)

// Need says what it takes to clear a holder.
type Need string

// The needs.
const (
	NeedsPerson  Need = "person"  // someone must look into it, or act
	NeedsRestart Need = "restart" // the pods of Replace must be replaced
	NeedsExpiry  Need = "expiry"  // it clears when a pod's token of a custom lifetime expires, or with a restart
	NeedsTime    Need = "time"    // it clears by itself
)

// Holder is something that holds, or may hold, a service-account token.
type Holder struct {
	// Kind is the kind of object: Pod, Node, Secret, ConfigMap or Caller.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	// Issuer is the issuer of the token, where known.
	Issuer  string  `json:"issuer"`
	Verdict Verdict `json:"verdict"`
	// Evidence says how we know.
	Evidence string `json:"evidence"`
	// Remedy says what clears it.
	Remedy string `json:"remedy,omitempty"`
	// Needs is empty for a holder that stands in nobody's way.
	Needs Need `json:"needs,omitempty"`
	// ClearsAt is when it clears by itself, if it does.
	ClearsAt time.Time `json:"clearsAt,omitzero"`
	// Workload is the KIND/NAME of what owns a pod, such as "Deployment/web".
	Workload string `json:"workload,omitempty"`
	// System is true for the CNI and other pods that must be Clear.
	System bool `json:"system,omitempty"`
	// Replace lists the pods whose replacement clears it: a pod itself, or the
	// one that writes a copy on the host. A Likely pod has it too.
	Replace []PodRef `json:"replace,omitempty"`
}

// PodRef names one incarnation of a pod.
type PodRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	// CNI is true for a pod of a network plugin. Those are replaced first.
	CNI bool `json:"cni,omitempty"`
}
