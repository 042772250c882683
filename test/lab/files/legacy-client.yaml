apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.Name}}, namespace: {{.Namespace}}}
spec:
  selector:
    matchLabels: {app: {{.Name}}}
  template:
    metadata:
      labels: {app: {{.Name}}}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
      - name: client
        image: {{.Client}}
        args: [-name={{.Name}}, -token=/legacy/token, -every=500ms]
        volumeMounts:
        - {name: legacy, mountPath: /legacy, readOnly: true}
      volumes:
      - name: legacy
        secret: {secretName: {{.Secret}}}
