# Runs `issuer-migrate verify` inside the cluster. docs/gitops.md shows how to
# use it as a kOps add-on, an Argo CD hook or a Flux health gate.
#
# The account can't read a Secret, mint a token that has rights, or change
# anything outside its own namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: issuer-migrate
  labels:
    # The account creates pods here. This keeps them off the host.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: verify
  namespace: issuer-migrate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: issuer-migrate-verify
rules:
# Find the API servers, the CNI and the other system pods.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods, namespaces, serviceaccounts]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
# Count rejections in system pods' logs. A CNI can be in any namespace.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# Ask each API server whether it accepts a token.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- nonResourceURLs:
  - /version
  - /readyz
  - /readyz/etcd
  - /metrics
  - /.well-known/openid-configuration
  - /openid/v1/jwks
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: issuer-migrate-verify
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: issuer-migrate-verify}
subjects:
- {kind: ServiceAccount, name: verify, namespace: issuer-migrate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: issuer-migrate-verify
  namespace: kube-system
rules:
# Read the record of the migration.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [issuer-migrate]
  verbs: [get]
# See an API server that still runs though its Node is gone.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: issuer-migrate-verify
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-verify}
subjects:
- {kind: ServiceAccount, name: verify, namespace: issuer-migrate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: issuer-migrate-verify
  namespace: default
rules:
# See which API servers the Service "kubernetes" leads to.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  resourceNames: [kubernetes]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: issuer-migrate-verify
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-verify}
subjects:
- {kind: ServiceAccount, name: verify, namespace: issuer-migrate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: issuer-migrate-verify
  namespace: kube-public
rules:
# Have each API server sign a token, for an account that has no rights.
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [default]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: issuer-migrate-verify
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-verify}
subjects:
- {kind: ServiceAccount, name: verify, namespace: issuer-migrate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: issuer-migrate-verify
  namespace: issuer-migrate
rules:
# Start an empty pod on each node, to prove that the CNI plugin authenticates.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, get, delete]
# Fit it to the namespace's LimitRanges, and learn why it doesn't start.
- apiGroups: [""]
  resources: [limitranges, events]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: issuer-migrate-verify
  namespace: issuer-migrate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: issuer-migrate-verify}
subjects:
- {kind: ServiceAccount, name: verify, namespace: issuer-migrate}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: verify
  namespace: issuer-migrate
  annotations:
    argocd.argoproj.io/hook: PostSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 1200
  # A Job can't be changed. Once this one is gone, applying the file runs it again.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        # By this label the Job's own token never holds up the drop.
        app.kubernetes.io/name: issuer-migrate
    spec:
      serviceAccountName: verify
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: verify
        # Push the result of `make image` to your registry, and name it here.
        image: localhost/issuer-migrate:local
        args: [verify, --cluster-only, --probe-namespace=issuer-migrate]
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
