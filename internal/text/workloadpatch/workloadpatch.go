// Package workloadpatch writes what gives one service account's pods an IAM role,
// with kOps' pod identity webhook and without it.
package workloadpatch

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/shell"
	"issuer-migrate/pkg/issuer"
)

// The names are the webhook's, which then leaves a patched pod as it is.
const (
	volumeName = "aws-iam-token"
	mountPath  = "/var/run/secrets/eks.amazonaws.com/serviceaccount"
	maxRole    = 64
)

// Workload is a controller whose pods use the account.
type Workload struct {
	// Kind is as kubectl takes it, such as "deployment".
	Kind, Name string
	Pod        corev1.PodSpec
}

// Find lists the Deployments, StatefulSets, DaemonSets and CronJobs whose pods use an account, which must exist.
func Find(ctx context.Context, client kubernetes.Interface, namespace, account string) ([]Workload, error) {
	if _, err := client.CoreV1().ServiceAccounts(namespace).Get(ctx, account, metav1.GetOptions{}); err != nil {
		return nil, err
	}
	apps, all := client.AppsV1(), metav1.ListOptions{}
	deployments, err1 := apps.Deployments(namespace).List(ctx, all)
	statefulSets, err2 := apps.StatefulSets(namespace).List(ctx, all)
	daemonSets, err3 := apps.DaemonSets(namespace).List(ctx, all)
	cronJobs, err4 := client.BatchV1().CronJobs(namespace).List(ctx, all)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	var found []Workload
	for _, o := range deployments.Items {
		found = append(found, Workload{"deployment", o.Name, o.Spec.Template.Spec})
	}
	for _, o := range statefulSets.Items {
		found = append(found, Workload{"statefulset", o.Name, o.Spec.Template.Spec})
	}
	for _, o := range daemonSets.Items {
		found = append(found, Workload{"daemonset", o.Name, o.Spec.Template.Spec})
	}
	for _, o := range cronJobs.Items {
		found = append(found, Workload{"cronjob", o.Name, o.Spec.JobTemplate.Spec.Template.Spec})
	}
	return slices.DeleteFunc(found, func(w Workload) bool {
		return w.Pod.ServiceAccountName != account && (w.Pod.ServiceAccountName != "" || account != "default")
	}), nil
}

// Access is the role that an account is to get.
type Access struct {
	Namespace, Account string
	// Provider is the ARN of the IAM OIDC provider, and Region the cluster's.
	Provider, Region string
}

// RoleName is the name that is suggested for the role.
func (a Access) RoleName() string {
	name := a.Namespace + "." + a.Account
	return name[:min(len(name), maxRole)]
}

// RoleARN is that of a role of that name in the provider's account.
func (a Access) RoleARN() string {
	account, _, _ := strings.Cut(a.Provider, ":oidc-provider/")
	return account + ":role/" + a.RoleName()
}

// Annotate returns the command that has the webhook give the role to new pods.
func (a Access) Annotate() string {
	return shell.Join("kubectl", "-n", a.Namespace, "annotate", "serviceaccount", a.Account, "eks.amazonaws.com/role-arn="+a.RoleARN()) + "\n"
}

// Patch returns the command that gives the role to each container of a workload, as the webhook would.
func (a Access) Patch(w Workload) (string, error) {
	type object = map[string]any
	token := object{"audience": issuer.STSAudience, "expirationSeconds": 86400, "path": "token"}
	pod := object{"volumes": []object{{"name": volumeName, "projected": object{"sources": []object{{"serviceAccountToken": token}}}}}}
	for key, containers := range map[string][]corev1.Container{"containers": w.Pod.Containers, "initContainers": w.Pod.InitContainers} {
		var patched []object
		for _, c := range containers {
			patched = append(patched, object{"name": c.Name, "env": a.env(c), "volumeMounts": []corev1.VolumeMount{{Name: volumeName, MountPath: mountPath, ReadOnly: true}}})
		}
		if len(patched) > 0 {
			pod[key] = patched
		}
	}
	patch := object{"spec": object{"template": object{"spec": pod}}}
	if w.Kind == "cronjob" {
		patch = object{"spec": object{"jobTemplate": patch}}
	}
	text, err := yaml.Marshal(patch)
	// In quotes, and not as a here-document, so that it can be pasted with an indentation.
	return shell.Join("kubectl", "-n", a.Namespace, "patch", w.Kind, w.Name, "--patch", "\n"+string(text)) + "\n", err
}

func (a Access) env(c corev1.Container) []corev1.EnvVar {
	env := []corev1.EnvVar{
		{Name: "AWS_ROLE_ARN", Value: a.RoleARN()},
		{Name: "AWS_WEB_IDENTITY_TOKEN_FILE", Value: mountPath + "/token"},
		{Name: "AWS_STS_REGIONAL_ENDPOINTS", Value: "regional"},
	}
	// A region that the container has, or may get from elsewhere, stays.
	hasRegion := slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == "AWS_REGION" || e.Name == "AWS_DEFAULT_REGION" })
	if a.Region != "" && !hasRegion && len(c.EnvFrom) == 0 {
		env = append(env, corev1.EnvVar{Name: "AWS_REGION", Value: a.Region}, corev1.EnvVar{Name: "AWS_DEFAULT_REGION", Value: a.Region})
	}
	return env
}
