version: "2"
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    # Imports point one way, from the top of CONTRIBUTING.md's map to its bottom. Each rule lists all of ours that a folder may import.
    depguard:
      rules:
        kops-types:
          files: ["$all", "!**/internal/manifest/**", "!**/test/**"]
          list-mode: lax
          allow: [k8s.io/kops/util/pkg/vfs]
          deny:
            - { pkg: k8s.io/kops, desc: only internal/manifest imports kOps' types; they are slow to compile }
        cli:
          files: ["**/internal/cli/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/report, issuer-migrate/internal/text, issuer-migrate/internal/manifest, issuer-migrate/internal/waiverfile, issuer-migrate/internal/kube/refresh, issuer-migrate/pkg/, &check issuer-migrate/internal/check, &english issuer-migrate/internal/english, &shell issuer-migrate/internal/shell, &sleep issuer-migrate/internal/sleep, &atomicfile issuer-migrate/internal/atomicfile]
          deny: &ours [{ pkg: issuer-migrate/, desc: imports point one way; see CONTRIBUTING.md }]
        report:
          files: ["**/internal/report/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/text, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        rollout:
          files: ["**/pkg/rollout/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/cluster, issuer-migrate/internal/evidence, issuer-migrate/internal/kops, issuer-migrate/internal/kube, issuer-migrate/internal/manifest, issuer-migrate/internal/state, issuer-migrate/internal/text, issuer-migrate/pkg/oidc, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        adapters:
          files: ["**/internal/cluster/**", "**/internal/state/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/evidence, issuer-migrate/internal/kube, issuer-migrate/internal/text, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        kops:
          files: ["**/internal/kops/**", "**/internal/waiverfile/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/manifest, issuer-migrate/internal/kube, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        oidc:
          files: ["**/pkg/oidc/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/awspolicy, issuer-migrate/internal/text, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        manifest:
          files: ["**/internal/manifest/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/manifest, issuer-migrate/internal/evidence/audit, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        evidence:
          files: ["**/internal/evidence/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/evidence, issuer-migrate/internal/kube, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        kube:
          files: ["**/internal/kube/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/kube, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        text:
          files: ["**/internal/text/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/text, issuer-migrate/pkg/issuer, *check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
        bottom:
          files: ["**/pkg/issuer/**", "**/internal/awspolicy/**", "**/internal/check/**", "**/internal/english/**", "**/internal/shell/**", "**/internal/sleep/**", "**/internal/atomicfile/**", "!$test"]
          list-mode: lax
          allow: [*check, *english, *shell, *sleep, *atomicfile]
          deny: *ours
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
