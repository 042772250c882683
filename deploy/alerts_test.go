package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// alertCases are for promtool. A value is a time in seconds, and there is one a minute.
const alertCases = `
rule_files: [alerts.yml]
tests:
- name: a run passes, the next fails, and the third passes
  interval: 1m
  input_series:
  - series: &created 'kube_cronjob_created{namespace="issuer-migrate-watch", cronjob="watch"}'
    values: 0x150
  - series: &scheduled 'kube_cronjob_status_last_schedule_time{namespace="issuer-migrate-watch", cronjob="watch"}'
    values: _ 60x59 3660x59 7260x29
  - series: &active 'kube_cronjob_status_active{namespace="issuer-migrate-watch", cronjob="watch"}'
    values: 0 1x4 0x54 1x4 0x54 1x4 0x24
  - series: &succeeded 'kube_cronjob_status_last_successful_time{namespace="issuer-migrate-watch", cronjob="watch"}'
    values: _x6 360x119 7560x24
  alert_rule_test:
  - {eval_time: 5m, alertname: IssuerWatchFailed}
  - {eval_time: 65m, alertname: IssuerWatchFailed}
  - {eval_time: 65m, alertname: IssuerWatchStale}
  - eval_time: 70m
    alertname: IssuerWatchFailed
    exp_alerts: &failed
    - exp_labels: {severity: critical, namespace: issuer-migrate-watch, cronjob: watch}
      exp_annotations:
        summary: The watch on the service-account issuer has failed.
        description: See kubectl -n issuer-migrate-watch get events --field-selector reason=CheckFailed.
  - {eval_time: 130m, alertname: IssuerWatchFailed}
  - {eval_time: 130m, alertname: IssuerWatchStale}
- name: no run has ever passed
  interval: 1m
  input_series:
  - {series: *created, values: 0x20}
  - {series: *scheduled, values: _ 60x19}
  - {series: *active, values: 0 1x4 0x14}
  alert_rule_test:
  - {eval_time: 10m, alertname: IssuerWatchFailed, exp_alerts: *failed}
- name: it is suspended
  interval: 1m
  input_series:
  - {series: *succeeded, values: 0x120}
  alert_rule_test:
  - eval_time: 110m
    alertname: IssuerWatchStale
    exp_alerts:
    - exp_labels: {severity: warning, namespace: issuer-migrate-watch, cronjob: watch}
      exp_annotations: &stale
        summary: The watch on the service-account issuer has not passed for 90 minutes, or is gone.
        description: See kubectl -n issuer-migrate-watch get cronjobs,jobs,pods.
- name: it is gone
  interval: 1m
  alert_rule_test:
  - eval_time: 15m
    alertname: IssuerWatchStale
    exp_alerts:
    - {exp_labels: {severity: warning}, exp_annotations: *stale}
`

func TestTheAlertsFire(t *testing.T) {
	test := exec.CommandContext(t.Context(), "promtool", "test", "rules", "cases.yml")
	test.Dir = t.TempDir()
	for name, text := range map[string]string{"alerts.yml": example(t, "alerts.yml"), "cases.yml": alertCases} {
		if err := os.WriteFile(filepath.Join(test.Dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := test.CombinedOutput(); err != nil {
		t.Errorf("%v (`make tools` installs promtool on Linux; elsewhere it comes with Prometheus)\n%s", err, out)
	}
}
