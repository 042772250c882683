# Only for a kubeconfig that leads through Teleport, Rancher, kubectl proxy or
# their like. The API servers don't know its credentials, so issuer-migrate asks
# each of them with short-lived tokens of this account instead.
#
# The account can mint a token for any other, which amounts to being an
# administrator. Remove it afterwards: kubectl delete -f deploy/direct.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: issuer-migrate-direct
  namespace: kube-system
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: issuer-migrate-direct
rules:
# Have one server mint a token, and the others review it.
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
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
  name: issuer-migrate-direct
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: issuer-migrate-direct}
subjects:
- {kind: ServiceAccount, name: issuer-migrate-direct, namespace: kube-system}
