package issuer

import "time"

// Verdict says how sure we are that something holds no token of the outgoing issuer or key.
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
	// Kind is Pod, Node, Caller, or the kind of object that a token was pasted into, such as Secret or HelmRelease.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	// Issuer is the issuer of the token, where known. In a rotation it names the key, as OldKey and NewKey do.
	Issuer  string  `json:"issuer"`
	Verdict Verdict `json:"verdict"`
	// Evidence says how we know.
	Evidence string `json:"evidence"`
	// Remedy says what clears it.
	Remedy string `json:"remedy,omitempty"`
	// Needs is empty for a holder that stands in nobody's way.
	Needs Need `json:"needs,omitempty"`
	// RestartIfSilent is set with NeedsTime on a pod that will need a restart unless it is seen on a new token.
	RestartIfSilent bool `json:"restartIfSilent,omitempty"`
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

// Seen is what the evidence remembers between runs, since logs are rotated and
// servers replaced. It has no token in it, and stays under 200 kB.
type Seen struct {
	// Callers are the tokens that audit logs showed in use, and that are not yet accounted for.
	Callers []Caller `json:"callers,omitempty"`
	// Omitted counts those that did not fit.
	Omitted int `json:"omitted,omitempty"`
	// ServerLost is when an API server was last found gone with no successor, and its log and counter with it.
	ServerLost time.Time `json:"serverLost,omitzero"`
}

// Caller is one client's use of one token.
type Caller struct {
	// Account is the NAMESPACE/NAME of the token's ServiceAccount.
	Account string `json:"account"`
	// ID is the token's jti, which is no secret. It is empty before Kubernetes 1.30.
	ID string `json:"id,omitempty"`
	// PodUID is set if the token is bound to a pod.
	PodUID  string `json:"podUID,omitempty"`
	Agent   string `json:"agent,omitempty"`
	Address string `json:"address,omitempty"`
	// Legacy is true for the token of a Secret, which only a rotation remembers. ID is then the Secret's name.
	Legacy bool `json:"legacy,omitempty"`
	// Issuer, Key, Issued and Expires are empty where they are not known. Key is a kid, and only a rotation has it.
	Issuer  string    `json:"issuer,omitempty"`
	Key     string    `json:"key,omitempty"`
	Issued  time.Time `json:"issued,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	// Stale is true if it is a pod's token that was used after kubelet had renewed it.
	Stale bool `json:"stale,omitempty"`
}
