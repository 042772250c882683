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
