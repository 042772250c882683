package rollout

import (
	"context"

	"issuer-migrate/pkg/issuer"
)

// Refresh says which holders Apply and Rollback may replace.
type Refresh string

// The values of Refresh. The zero value means RefreshSystem.
const (
	RefreshSystem Refresh = "system"
	RefreshAll    Refresh = "all"
	RefreshNone   Refresh = "none"
	// RefreshNeeded replaces only the pods that won't clear by themselves. One with
	// a token of a custom lifetime is left alone if that expires within Config.Wait.
	RefreshNeeded Refresh = "needed"
)

// ApplyOptions are the options of Apply.
type ApplyOptions struct {
	// Until is the last stage to reach. It defaults to Drop.
	Until   issuer.Stage
	Refresh Refresh
}

// RollbackOptions are the options of Rollback.
type RollbackOptions struct {
	// To is the stage to go back to. It defaults to where an unfinished rollback is
	// headed, else to the stage before the furthest that any server has reached.
	To      issuer.Stage
	Refresh Refresh
}

// CleanupOptions are the options of Cleanup.
type CleanupOptions struct {
	// BeforeDeletingRecord, if set, is the last chance to read the record. If it fails, the record stays.
	BeforeDeletingRecord func(context.Context) error
}

// VerifyOptions are the options of Verify.
type VerifyOptions struct {
	// Gate adds the checks of the next stage's gate. Half way through a roll there is none, and that fails.
	Gate bool
	// RoleARN, if set, is assumed with a token of the account Namespace/Account. With
	// the account alone, the report has the snippets that give it a role.
	RoleARN, Namespace, Account string
	// Stage asks for the gate before this stage, and fails if it is not the next one. It implies Gate.
	Stage issuer.Stage
}

// HolderOptions are the options of Tokens and Refresh.
type HolderOptions struct {
	// Back makes NEW the outgoing issuer, as it is on the way back from Trust to
	// Initial. That is the default while such a rollback is unfinished.
	Back bool
	// Namespace and Selector narrow what Refresh replaces. Namespace may name
	// several, with commas between them.
	Namespace, Selector string
	// Needed narrows it to the pods that won't clear by themselves.
	Needed bool
}
