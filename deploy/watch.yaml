# Runs `issuer-migrate watch` every hour: see docs/watch.md. For kOps, addon.yaml
# is the index, and its manifestHash must change whenever this file does.
#
# The account has no AWS credentials. It can't read a Secret, mint a token that
# has rights, or change anything outside its own namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: issuer-migrate-watch
  labels:
    # The account creates pods here. This keeps them off the host.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: watch, namespace: issuer-migrate-watch}
---
# The watch notes here since when each signing key has existed.
apiVersion: v1
kind: ConfigMap
metadata: {name: key-dates, namespace: issuer-migrate-watch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: issuer-migrate-watch}
rules:
# Find the API servers, the CNI and the other system pods.
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
- {apiGroups: [""], resources: [pods, namespaces, serviceaccounts], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
# Count rejections in system pods' logs. A CNI can be in any namespace.
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
# Ask each API server which tokens and keys it accepts.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- nonResourceURLs: [/version, /readyz, /readyz/etcd, /metrics, /.well-known/openid-configuration, /openid/v1/jwks]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: issuer-migrate-watch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: issuer-migrate-watch}
subjects:
- {kind: ServiceAccount, name: watch, namespace: issuer-migrate-watch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: issuer-migrate-watch, namespace: kube-system}
rules:
# Read the record, and see whether a run holds the lock.
- {apiGroups: [""], resources: [configmaps], resourceNames: [issuer-migrate], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [issuer-migrate], verbs: [get]}
# See an API server that still runs though its Node is gone.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: issuer-migrate-watch, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-watch}
subjects:
- {kind: ServiceAccount, name: watch, namespace: issuer-migrate-watch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: issuer-migrate-watch, namespace: default}
rules:
# See which API servers the Service "kubernetes" leads to.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: issuer-migrate-watch, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-watch}
subjects:
- {kind: ServiceAccount, name: watch, namespace: issuer-migrate-watch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: issuer-migrate-watch, namespace: kube-public}
rules:
# Have each API server sign a token, for an account that has no rights.
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [default], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: issuer-migrate-watch, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-watch}
subjects:
- {kind: ServiceAccount, name: watch, namespace: issuer-migrate-watch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: issuer-migrate-watch, namespace: issuer-migrate-watch}
rules:
# Start an empty pod on each node, to prove that the CNI plugin authenticates.
- {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
# Fit it to any LimitRanges, and learn why it does not start.
- {apiGroups: [""], resources: [limitranges, events], verbs: [list]}
# Say what was found, and date the keys.
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [key-dates], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: issuer-migrate-watch, namespace: issuer-migrate-watch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-watch}
subjects:
- {kind: ServiceAccount, name: watch, namespace: issuer-migrate-watch}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: watch, namespace: issuer-migrate-watch}
spec:
  schedule: "43 * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # A drain may take the first pod, or a roll its API server.
      backoffLimit: 1
      activeDeadlineSeconds: 1200
      template:
        metadata:
          labels:
            # By this label the pod's own token never holds up a drop.
            app.kubernetes.io/name: issuer-migrate
          annotations:
            # A sidecar would never finish.
            sidecar.istio.io/inject: "false"
            linkerd.io/inject: disabled
        spec:
          # Give it no system priority class: kOps' validation would count a failed
          # pod for as long as it exists, and no roll could start.
          serviceAccountName: watch
          restartPolicy: Never
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
          - name: watch
            # Push the result of `make image` to your registry, and name it here.
            image: localhost/issuer-migrate:local
            args: [watch]
            terminationMessagePolicy: FallbackToLogsOnError
            resources:
              requests: {cpu: 50m, memory: 64Mi}
              limits: {memory: 512Mi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
