apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  creationTimestamp: "2026-12-31T00:27:44Z"
  generation: 7
  name: lab.example.com
spec:
  cloudProvider: aws
  externalDns:
    provider: dns-controller
  iam:
    legacy: false
  keyStore: s3://lab-state/lab.example.com/pki
  kubeAPIServer:
    allowPrivileged: true
    anonymousAuth: false
    apiAudiences:
    - kubernetes.svc.default
    apiServerCount: 1
    authorizationMode: Node,RBAC
    bindAddress: 0.0.0.0
    serviceAccountIssuer: https://api.internal.lab.example.com
    serviceAccountJWKSURI: https://api.internal.lab.example.com/openid/v1/jwks
  kubernetesVersion: 1.34.3
