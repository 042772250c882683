# Production. Changes go through review.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  generation: 7
  name: prod.example.com
spec:
  additionalPolicies:
    node: |
      [
        {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::example-assets/*"]}
      ]
  api:
    loadBalancer:
      class: Network
      type: Internal
  authorization:
    rbac: {}
  certManager:
    enabled: true
  channel: stable
  cloudLabels:
    environment: prod
    team: platform
  cloudProvider: aws
  clusterAutoscaler:
    enabled: true
  configBase: s3://example-state/prod.example.com
  etcdClusters:
  - cpuRequest: 200m
    etcdMembers:
    - encryptedVolume: true
      instanceGroup: control-plane-a
      name: a
    - encryptedVolume: true
      instanceGroup: control-plane-b
      name: b
    - encryptedVolume: true
      instanceGroup: control-plane-c
      name: c
    memoryRequest: 100Mi
    name: main
  - cpuRequest: 100m
    etcdMembers:
    - encryptedVolume: true
      instanceGroup: control-plane-a
      name: a
    - encryptedVolume: true
      instanceGroup: control-plane-b
      name: b
    - encryptedVolume: true
      instanceGroup: control-plane-c
      name: c
    memoryRequest: 100Mi
    name: events
  fileAssets:
  - content: |
      apiVersion: audit.k8s.io/v1
      kind: Policy
      rules:
      - level: Metadata
    name: audit-policy
    path: /srv/kubernetes/kube-apiserver/audit.yaml
    roles:
    - ControlPlane
  hooks:
  - manifest: |
      Type=oneshot
      ExecStart=/bin/sh -c 'echo ${HOSTNAME} {{ v1.local_hostname }}'
    name: greet.service
  iam:
    allowContainerRegistry: true
    legacy: false
  kubeAPIServer:
    auditLogMaxAge: 10 # days
    auditLogPath: /var/log/kube-apiserver-audit.log
    auditPolicyFile: /srv/kubernetes/kube-apiserver/audit.yaml
    oidcClientID: kubernetes
    oidcIssuerURL: https://login.example.com
  kubelet:
    anonymousAuth: false
  kubernetesApiAccess:
  - 10.0.0.0/8
  kubernetesVersion: 1.33.4
  metricsServer:
    enabled: true
  networkCIDR: 172.20.0.0/16
  networking:
    calico: {}
  nonMasqueradeCIDR: 100.64.0.0/10
  sshAccess:
  - 10.0.0.0/8
  subnets:
  - cidr: 172.20.32.0/19
    name: eu-central-1a
    type: Private
    zone: eu-central-1a
  - cidr: 172.20.64.0/19
    name: eu-central-1b
    type: Private
    zone: eu-central-1b
  - cidr: 172.20.96.0/19
    name: eu-central-1c
    type: Private
    zone: eu-central-1c
  - cidr: 172.20.0.0/22
    name: utility-eu-central-1a
    type: Utility
    zone: eu-central-1a
  - cidr: 172.20.4.0/22
    name: utility-eu-central-1b
    type: Utility
    zone: eu-central-1b
  - cidr: 172.20.8.0/22
    name: utility-eu-central-1c
    type: Utility
    zone: eu-central-1c
  topology:
    dns:
      type: Private

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: control-plane-a
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 1
  minSize: 1
  nodeLabels:
    kops.k8s.io/instancegroup: control-plane-a
  role: Master
  rootVolumeSize: 100
  subnets:
  - eu-central-1a

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: control-plane-b
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 1
  minSize: 1
  nodeLabels:
    kops.k8s.io/instancegroup: control-plane-b
  role: Master
  rootVolumeSize: 100
  subnets:
  - eu-central-1b

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: control-plane-c
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 1
  minSize: 1
  nodeLabels:
    kops.k8s.io/instancegroup: control-plane-c
  role: Master
  rootVolumeSize: 100
  subnets:
  - eu-central-1c

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: nodes-a
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 20
  minSize: 4
  nodeLabels:
    kops.k8s.io/instancegroup: nodes-a
  role: Node
  rootVolumeSize: 100
  subnets:
  - eu-central-1a

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: nodes-b
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 20
  minSize: 4
  nodeLabels:
    kops.k8s.io/instancegroup: nodes-b
  role: Node
  rootVolumeSize: 100
  subnets:
  - eu-central-1b

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  creationTimestamp: "2023-03-01T09:00:00Z"
  labels:
    kops.k8s.io/cluster: prod.example.com
  name: nodes-c
spec:
  image: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250610
  machineType: m6i.xlarge
  maxSize: 20
  minSize: 4
  nodeLabels:
    kops.k8s.io/instancegroup: nodes-c
  role: Node
  rootVolumeSize: 100
  subnets:
  - eu-central-1c
