package rollout

import (
	"cmp"
	"context"
	"strings"

	"issuer-migrate/internal/engine"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// Migrator works on one cluster. It takes one call at a time.
type Migrator struct {
	engine engine.Engine
}

// Plan returns the stages that are left, with the preflight checks, and the spec
// as kOps prints it. It starts no pod.
func (m *Migrator) Plan(ctx context.Context) (plan issuer.Plan, spec []byte, err error) {
	return m.engine.Plan(ctx)
}

// Forecast is Plan for a run of Apply with these options. It starts no pod, and reads no Secret.
func (m *Migrator) Forecast(ctx context.Context, o ApplyOptions) (Forecast, error) {
	f, err := m.engine.Forecast(ctx, cmp.Or(o.Until, issuer.Drop), engine.Refresh(o.Refresh))
	return Forecast(f), err
}

// Status says where the migration stands. It starts no pod and mints no token.
func (m *Migrator) Status(ctx context.Context) (issuer.Status, error) {
	return m.engine.Status(ctx)
}

// Apply runs the stages that are left. Without Yes it runs the preflight and says what it would do.
func (m *Migrator) Apply(ctx context.Context, o ApplyOptions) (Report, error) {
	return reportOf(m.engine.Apply(ctx, cmp.Or(o.Until, issuer.Drop), engine.Refresh(o.Refresh)))
}

// Rollback goes back through the stages, under the same safety rule. It leaves in AWS what was published.
func (m *Migrator) Rollback(ctx context.Context, o RollbackOptions) (Report, error) {
	return reportOf(m.engine.Rollback(ctx, o.To, engine.Refresh(o.Refresh)))
}

// Cleanup removes what AWS has of the issuers that the cluster is done with, then the record and the lock.
// It edits roles only with AllowRoleEdits. Without Yes it says what it would remove.
func (m *Migrator) Cleanup(ctx context.Context, o CleanupOptions) (Report, error) {
	return reportOf(m.engine.Cleanup(ctx, o.BeforeDeletingRecord))
}

// Next works out the edit that takes a manifest to the next stage, or with back
// to the previous one, if the live gate passes. It writes no spec and runs no
// update. With Yes it keeps the record up to date, and with AllowRoleEdits too it
// edits IAM roles, once the issuer that is to sign has been proven.
func (m *Migrator) Next(ctx context.Context, file issuer.Cluster, back bool) (step Step, report Report, err error) {
	found, r, err := m.engine.Next(ctx, file, back)
	report, err = reportOf(r, err)
	return Step(found), report, err
}

// Guard judges applying a manifest to the live cluster. A change that leaves the issuers alone passes.
func (m *Migrator) Guard(ctx context.Context, file issuer.Cluster) (Report, error) {
	return reportOf(m.engine.Guard(ctx, file))
}

// Record brings the record up to date, if Yes is set, and checks nothing else. A pipeline calls
// it between `kops update` and the roll, so that a roll that changes no signer keeps the switch time.
func (m *Migrator) Record(ctx context.Context) (Report, error) {
	return reportOf(m.engine.Record(ctx))
}

// Verify runs the checks for the current stage. With Yes it also records the switch time and what the canary sees.
func (m *Migrator) Verify(ctx context.Context, o VerifyOptions) (Report, error) {
	return reportOf(m.engine.Verify(ctx, engine.VerifyOptions(o)))
}

// Tokens finds who holds a token of the outgoing issuer. While that issuer
// still signs the result is a forecast, in which holders only warn.
func (m *Migrator) Tokens(ctx context.Context, o HolderOptions) (Report, error) {
	return reportOf(m.engine.Tokens(ctx, o.Back))
}

// Refresh replaces, by eviction, the pods that hold a token of the outgoing issuer.
// Without Yes it lists them, going by their age, and starts no pod.
func (m *Migrator) Refresh(ctx context.Context, o HolderOptions) (Report, error) {
	namespaces := strings.FieldsFunc(o.Namespace, func(c rune) bool { return c == ',' })
	which := engine.RefreshAll
	if o.Needed {
		which = engine.RefreshNeeded
	}
	return reportOf(m.engine.Refresh(ctx, o.Back, which, refresh.Options{Namespaces: namespaces, Selector: o.Selector}))
}

// Publish puts NEW's discovery document and keys into S3, makes the IAM provider,
// and proves both. Without Yes it says what it would change.
func (m *Migrator) Publish(ctx context.Context) (Report, error) {
	return reportOf(m.engine.Publish(ctx))
}

// Files returns what Publish would put into AWS as files, by name, for teams
// whose AWS changes go through review. It changes nothing in AWS.
func (m *Migrator) Files(ctx context.Context) (files map[string][]byte, report Report, err error) {
	files, r, err := m.engine.Files(ctx)
	report, err = reportOf(r, err)
	return files, report, err
}
