package issuer

import "issuer-migrate/internal/check"

// AuditValues are the values of the spec that Fields.Audit stands for, for those who set them in a template.
type AuditValues struct {
	// FileAsset is an item of spec.fileAssets.
	FileAsset map[string]any `json:"fileAsset"`
	// Server has keys of spec.kubeAPIServer. One whose value is nil is to be removed.
	Server map[string]any `json:"kubeAPIServer"`
}

// WithAudit returns the migration with the temporary audit log, unless the user declines it or has done so.
func (m Migration) WithAudit(t Target) Migration {
	m.AuditDeclined = t.NoAudit || m.AuditDeclined && !t.InsistOnAudit
	m.Audit = !m.AuditDeclined
	return m
}

// auditsAt reports whether a stage has the temporary audit log. The log comes
// and goes only with a change of issuers, so that it never costs a roll.
func (m Migration) auditsAt(stage Stage, c Cluster) bool {
	return m.auditsFrom(m.StageOf(c.Issuers()), stage, c)
}

// auditsFrom is auditsAt for a spec that is at the stage written.
func (m Migration) auditsFrom(written, stage Stage, c Cluster) bool {
	switch {
	case stage != Trust && stage != Switch:
		return false
	case stage == written:
		return c.Fields.Audit
	case c.Fields.Audit:
		return !m.AuditDeclined
	}
	return m.Audit && !c.OwnAudit
}

// LogsClearPods reports whether, from the switch on, audit logs will show which pods have
// renewed their tokens. If not, system pods are restarted and the wait is twice as long.
func (m Migration) LogsClearPods(c Cluster, reached Stage) bool {
	return m.auditShortfall(c, reached) == ""
}

// auditShortfall says why the logs won't clear pods, or returns "".
func (m Migration) auditShortfall(c Cluster, reached Stage) string {
	temporary := c.Fields.Audit
	if reached.Before(Switch) {
		temporary = m.auditsAt(Switch, c)
	}
	switch {
	case c.OwnAudit || temporary && c.Fields.Audit:
		return c.AuditShortfall
	case temporary:
		return ""
	case m.AuditDeclined:
		return "the API servers will write no audit log"
	}
	return "the API servers write no audit log, and no roll is left that could bring one"
}

// CheckAudit says what the audit logs will show, and what follows for time and restarts.
func (m Migration) CheckAudit(c Cluster, reached Stage) Checks {
	if reached == Drop {
		return nil
	}
	shortfall := m.auditShortfall(c, reached)
	if shortfall == "" {
		log := "the temporary audit log"
		if c.OwnAudit {
			log = "the cluster's audit log"
		}
		return Checks{Found(check.AuditCoverage, Pass, "%s will show which pods renew their tokens, so most need no restart, and the wait is about an hour", log)}
	}
	coverage := Found(check.AuditCoverage, Warn, "%s, so system pods are restarted, the wait for old tokens is about two hours, and outside callers may go unnamed", shortfall)
	switch {
	case c.OwnAudit || c.Fields.Audit && !m.AuditDeclined:
		coverage = coverage.WithRemedy("To avoid that, log every request of service accounts as JSON to a file below /var/log, with the policy in a file asset. A log that is kept elsewhere can be passed with --audit-log.")
	case m.AuditDeclined && reached.Before(Switch):
		return Checks{coverage, Found(check.AuditEnabled, Warn, "the temporary audit log is turned off").
			WithRemedy("Give --enable-audit before the switch. The log comes and goes with the rolls that happen anyway.")}
	}
	return Checks{coverage}
}

// checkAuditPolicy fails if API servers would lack their audit policy: the temporary one, or one that base gave them.
func checkAuditPolicy(base, next Cluster) Checks {
	path := next.AuditPolicyFile
	for _, files := range compareFiles(base, next) {
		if path != "" && files.after[path] == "" && (next.TemporaryPolicy || files.before[path] != "") {
			return Checks{Found(check.AuditPolicy, Fail, "auditPolicyFile is %s, which no file asset gives to %s, and an API server without that file does not start", path, files.servers).
				WithRemedy("Keep the file asset for as long as auditPolicyFile names it, or remove both.")}
		}
	}
	return nil
}
