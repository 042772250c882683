package issuer

import "time"

// Status is where a migration stands.
type Status struct {
	Cluster string `json:"cluster"`
	From    string `json:"from"`
	To      string `json:"to"`
	Stage   Stage  `json:"stage"`
	// Safe is true if the safety rule is known to hold.
	Safe    bool     `json:"safe"`
	Servers []Server `json:"servers"`
	// Rotation is set where the move is one of the signing key.
	Rotation *Rotation `json:"rotation,omitempty"`
	// Keys are those that kOps trusts or a server accepts, oldest first. They are known only from kOps' state.
	Keys []KeyStatus `json:"keys,omitempty"`
	// Explanation says in sentences what is going on, where the stage alone doesn't.
	Explanation []string `json:"explanation,omitempty"`
	// SwitchTime is the recorded switch time, if there is a valid one.
	SwitchTime time.Time `json:"switchTime,omitzero"`
	// HoldersLeft counts what may still hold a token of the outgoing issuer,
	// going by pod ages. It is nil where no issuer is on its way out.
	HoldersLeft *int `json:"holdersLeft,omitempty"`
	// DropDue is the earliest time at which the drop can be due without restarts.
	DropDue time.Time `json:"dropDue,omitzero"`
	Checks  Checks    `json:"checks"`
}

// KeyStatus is a signing key, and what the running API servers do with it.
type KeyStatus struct {
	Key
	// Signs is true if any of them signs with it.
	Signs bool `json:"signs"`
}
