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
    # Imports point one way: cmd, rollout, engine, verify and oidc, issuer, check.
    depguard:
      rules:
        kops-types:
          files: ["$all", "!**/internal/manifest/**", "!**/test/**"]
          deny:
            - { pkg: k8s.io/kops, desc: only internal/manifest imports kOps; it is slow to compile }
        issuer:
          files: ["**/pkg/issuer/**", "!$test"]
          list-mode: lax
          allow: [issuer-migrate/internal/check]
          deny:
            - { pkg: issuer-migrate/, desc: pkg/issuer is pure and comes last }
        engine:
          files: ["**/internal/engine/**", "**/internal/state/**"]
          deny:
            - { pkg: issuer-migrate/pkg/rollout, desc: rollout is the engine's facade }
        verify:
          files: ["**/internal/cluster/**"]
          deny:
            - { pkg: issuer-migrate/pkg/oidc, desc: verify and oidc don't know each other }
            - { pkg: issuer-migrate/pkg/rollout, desc: rollout passes values down }
        oidc:
          files: ["**/pkg/oidc/**"]
          deny:
            - { pkg: issuer-migrate/internal/cluster, desc: verify and oidc don't know each other }
            - { pkg: issuer-migrate/pkg/rollout, desc: rollout passes values down }
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
