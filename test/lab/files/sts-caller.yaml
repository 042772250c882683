apiVersion: v1
kind: ServiceAccount
metadata: {name: {{.Name}}, namespace: {{.Namespace}}}
---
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
      serviceAccountName: {{.Name}}
      terminationGracePeriodSeconds: 2
      containers:
      - name: client
        image: {{.Client}}
        args: [-name={{.Name}}, -mode=sts, -every=1s]
        # What the pod identity webhook would add.
        env:
        - {name: AWS_ENDPOINT_URL, value: "{{.Endpoint}}"}
        - {name: AWS_ROLE_ARN, value: "{{.Role}}"}
        - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/eks.amazonaws.com/serviceaccount/token}
        volumeMounts:
        - {name: aws-iam-token, mountPath: /var/run/secrets/eks.amazonaws.com/serviceaccount, readOnly: true}
      volumes:
      - name: aws-iam-token
        projected:
          sources:
          - serviceAccountToken: {audience: sts.amazonaws.com, expirationSeconds: 86400, path: token}
