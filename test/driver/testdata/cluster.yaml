apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: driver.example.com
spec:
  api: {dns: {}}
  topology: {dns: {type: Private}}
  dnsZone: $ZONE
  assets: {fileRepository: "$ASSETS"}
  authorization: {rbac: {}}
  channel: none
  cloudProvider: aws
  configBase: s3://state/driver.example.com
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: cp}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: cp}]}
  iam: {legacy: false}
  kubelet: {anonymousAuth: false}
  kubernetesApiAccess: [172.20.0.0/16]
  kubernetesVersion: 1.34.3
  networkCIDR: 172.20.0.0/16
  networking: {calico: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  subnets:
  - {name: a, zone: us-east-1a, cidr: 172.20.32.0/19, type: Public}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: cp, labels: {kops.k8s.io/cluster: driver.example.com}}
spec: {role: Master, image: ami-1e749f67, machineType: t3.medium, minSize: 1, maxSize: 1, subnets: [a]}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes, labels: {kops.k8s.io/cluster: driver.example.com}}
spec: {role: Node, image: ami-1e749f67, machineType: t3.medium, minSize: 1, maxSize: 1, subnets: [a]}
