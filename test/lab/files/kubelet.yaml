apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: aws:///{{.Zone}}/{{.ID}}
registerWithTaints:
{{- range .Taints}}
- {key: "{{.Key}}", value: "{{.Value}}", effect: {{.Effect}}}
{{- end}}
staticPodPath: /etc/kubernetes/manifests
tlsCertFile: /etc/kubernetes/kubelet.crt
tlsPrivateKeyFile: /etc/kubernetes/kubelet.key
authentication:
  x509:
    clientCAFile: /srv/kubernetes/ca.crt
clusterDNS: [{{.DNS}}]
{{- with .Kops.MaxPods}}
maxPods: {{.}}
{{- end}}
{{- with .Kops.EnableDebuggingHandlers}}
enableDebuggingHandlers: {{.}}
{{- end}}
volumePluginDir: /var/lib/kubelet/volumeplugins
serializeImagePulls: false
registryPullQPS: 0
configMapAndSecretChangeDetectionStrategy: Get

# What a user namespace can't do is turned off.
featureGates:
  KubeletInUserNamespace: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
