# An ordinary pod of a Deployment, as admission and kubelet would leave it.
apiVersion: v1
kind: Pod
metadata:
  name: model
  namespace: default
  labels:
    app.kubernetes.io/name: service
    app.kubernetes.io/instance: production
    app.kubernetes.io/version: 1.2.3
    pod-template-hash: 7c9d8f6b54
  annotations:
    cni.projectcalico.org/containerID: 3f1c0d5a9be24f7788a1c6d0e5b3a2914c7d8e9f0a1b2c3d4e5f60718293a4b5
    cni.projectcalico.org/podIP: 100.96.4.17/32
    prometheus.io/port: "9090"
    prometheus.io/scrape: "true"
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: model, uid: 6f1d2c3b-4a59-4e68-8776-5a4b3c2d1e0f, controller: true, blockOwnerDeletion: true}
spec:
  nodeName: model
  serviceAccountName: model
  containers:
  - name: service
    image: images.example.com/team/service:1.2.3
    args: [--listen=:8080, --metrics=:9090]
    ports:
    - {name: http, containerPort: 8080}
    - {name: metrics, containerPort: 9090}
    env:
    - {name: LOG_LEVEL, value: info}
    - {name: REGION, value: eu-west-1}
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 256Mi}
    readinessProbe: {httpGet: {path: /ready, port: http}}
    livenessProbe: {httpGet: {path: /live, port: http}}
    volumeMounts:
    - {name: config, mountPath: /etc/service}
    - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  volumes:
  - {name: config, configMap: {name: service}}
  - name: kube-api-access-x7k2p
    projected:
      sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3607}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  phase: Running
  qosClass: Burstable
  hostIP: 172.20.41.7
  podIP: 100.96.4.17
  startTime: "2026-01-05T09:00:00Z"
  conditions:
  - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: "2026-01-05T09:00:02Z"}
  - {type: Initialized, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2026-01-05T09:00:05Z"}
  - {type: ContainersReady, status: "True", lastTransitionTime: "2026-01-05T09:00:05Z"}
  - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  containerStatuses:
  - name: service
    ready: true
    started: true
    restartCount: 0
    image: images.example.com/team/service:1.2.3
    imageID: images.example.com/team/service@sha256:9b2a7c1e4d5f60718293a4b5c6d7e8f93f1c0d5a9be24f7788a1c6d0e5b3a291
    containerID: containerd://4c7d8e9f0a1b2c3d4e5f60718293a4b53f1c0d5a9be24f7788a1c6d0e5b3a291
    state: {running: {startedAt: "2026-01-05T09:00:02Z"}}
