# Prometheus rules for the watch, on the metrics of kube-state-metrics. With the
# Prometheus operator, put this file's content under a PrometheusRule's spec.
groups:
- name: issuer-migrate
  rules:
  # A CronJob that has never succeeded has no time of success, so its creation stands in.
  - record: issuer_migrate:watch_last_good_time
    expr: |
      kube_cronjob_status_last_successful_time{namespace="issuer-migrate-watch", cronjob="watch"}
        or kube_cronjob_created{namespace="issuer-migrate-watch", cronjob="watch"}
  - alert: IssuerWatchFailed
    expr: |
      kube_cronjob_status_last_schedule_time > issuer_migrate:watch_last_good_time
        unless kube_cronjob_status_active > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The watch on the service-account issuer has failed.
      description: See kubectl -n issuer-migrate-watch get events --field-selector reason=CheckFailed.
  - alert: IssuerWatchStale
    expr: |
      time() - issuer_migrate:watch_last_good_time > 90 * 60
        or absent(issuer_migrate:watch_last_good_time)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The watch on the service-account issuer has not passed for 90 minutes, or is gone.
      description: See kubectl -n issuer-migrate-watch get cronjobs,jobs,pods.
