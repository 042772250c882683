package lab

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab/awsfront"
)

// StartIRSAWorkload makes a role for the account of that name, in a lab with Options.IRSA, and then does StartSTSCaller.
func (l *Lab) StartIRSAWorkload(ctx context.Context, name string) (roleARN string, err error) {
	role, err := iam.NewFromConfig(l.AWS).CreateRole(ctx, &iam.CreateRoleInput{
		RoleName: &name,
		AssumeRolePolicyDocument: aws.String(fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{
			"Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
			"Principal": {"Federated": "arn:aws:iam::%s:oidc-provider/%s"},
			"Condition": {"StringEquals": {"%[2]s:sub": "system:serviceaccount:%s:%s"}}}]}`,
			awsfront.Account, strings.TrimPrefix(LegacyIssuer, "https://"), Namespace, name)),
	})
	if err != nil {
		return "", err
	}
	return *role.Role.Arn, l.StartSTSCaller(ctx, name, *role.Role.Arn)
}

// RunOnLegacySecret makes a Secret for the account of that name, and waits for kube-controller-manager to sign a token
// into it. It then starts a Deployment of the same name that calls the API with that token, or moves it there.
func (l *Lab) RunOnLegacySecret(ctx context.Context, name, secret string) error {
	if err := l.Apply(ctx, fmt.Sprintf(`
apiVersion: v1
kind: ServiceAccount
metadata: {name: %[1]s, namespace: %[2]s}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: %[3]s, namespace: %[2]s, annotations: {kubernetes.io/service-account.name: %[1]s}}
`, name, Namespace, secret)); err != nil {
		return err
	}
	if err := Retry(ctx, 2*time.Minute, func(ctx context.Context) error {
		made, err := l.Client.CoreV1().Secrets(Namespace).Get(ctx, secret, metav1.GetOptions{})
		if err == nil && len(made.Data[corev1.ServiceAccountTokenKey]) == 0 {
			err = errors.New("the Secret " + secret + " has no token")
		}
		return err
	}); err != nil {
		return err
	}
	if err := l.applyFile(ctx, "legacy-client.yaml", map[string]string{
		"Name": name, "Namespace": Namespace, "Client": Image("client"), "Secret": secret,
	}); err != nil {
		return err
	}
	return Retry(ctx, 2*time.Minute, func(ctx context.Context) error {
		pods, err := l.Client.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + name})
		if err != nil {
			return err
		}
		if len(pods.Items) != 1 || pods.Items[0].Spec.Volumes[0].Secret.SecretName != secret || l.Counts()[name] == (Count{}) {
			return fmt.Errorf("%s is not running on the Secret %s alone", name, secret)
		}
		return nil
	})
}
