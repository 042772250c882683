package inventory

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// How Kubernetes tracks the use of legacy tokens, from 1.27.
const (
	lastUsedLabel     = "kubernetes.io/legacy-token-last-used"
	invalidSinceLabel = "kubernetes.io/legacy-token-invalid-since"
	trackingConfigMap = "kube-apiserver-legacy-service-account-token-tracking"
)

// Legacy lists the Secrets of type kubernetes.io/service-account-token. It also
// returns them as objects, since one may have a copy of another's token.
func Legacy(ctx context.Context, client kubernetes.Interface, keys claims.Keys) (holders.Legacy, []holders.Object) {
	objects := newDataSearch("Secret", keys)
	options := metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)}
	secrets, err := kube.Collect(ctx, client.CoreV1().Secrets("").List, options, func(secret *corev1.Secret) (holders.LegacySecret, bool) {
		if secret.DeletionTimestamp != nil { // servers refuse its token
			return holders.LegacySecret{}, false
		}
		objects.search(&secret.ObjectMeta, secret.Data, true)
		found := claims.Find(secret.Data[corev1.ServiceAccountTokenKey], keys...)
		if len(found) == 0 || found[0].SecretName() != secret.Namespace+"/"+secret.Name {
			return holders.LegacySecret{}, false
		}
		kept := holders.LegacySecret{Claims: found[0], Created: secret.CreationTimestamp.Time, Invalid: secret.Labels[invalidSinceLabel] != ""}
		kept.LastUsed, _ = time.Parse(time.DateOnly, secret.Labels[lastUsedLabel]) // zero if there is none
		return kept, true
	})
	if err != nil {
		gap := listGap("secrets", "Secrets", err)
		return holders.Legacy{Gap: &gap}, nil
	}
	legacy := holders.Legacy{Secrets: secrets}
	if len(secrets) > 0 {
		markGenerated(ctx, client, secrets)
		legacy.TrackedSince = trackedSince(ctx, client)
	}
	return legacy, objects.finish("secrets", nil).Objects
}

// markGenerated goes by the account's own list, as Kubernetes does. If that can't be read, each counts as made by a person, and blocks.
func markGenerated(ctx context.Context, client kubernetes.Interface, secrets []holders.LegacySecret) {
	listed := map[string][]corev1.ObjectReference{}
	_, _ = kube.Collect(ctx, client.CoreV1().ServiceAccounts("").List, metav1.ListOptions{}, func(account *corev1.ServiceAccount) (struct{}, bool) {
		if len(account.Secrets) > 0 {
			listed[account.Namespace+"/"+account.Name] = account.Secrets
		}
		return struct{}{}, false
	})
	for i, secret := range secrets {
		secrets[i].Generated = slices.ContainsFunc(listed[secret.Account], func(r corev1.ObjectReference) bool { return r.Name == secret.Secret })
	}
}

// trackedSince returns zero if it can't be told, so that no Secret counts as unused.
func trackedSince(ctx context.Context, client kubernetes.Interface) (since time.Time) {
	list, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + trackingConfigMap})
	if err == nil && len(list.Items) == 1 {
		since, _ = time.Parse(time.DateOnly, list.Items[0].Data["since"])
	}
	return since
}
