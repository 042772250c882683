package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
)

// startWebhook admits every object. Its worth is that none of cert-manager's can be written until it serves, with a CA that has been injected.
func (c cluster) startWebhook(ctx context.Context) error {
	secret, err := c.servingSecret(ctx)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	server := http.Server{Addr: ":10250", Handler: http.HandlerFunc(admit), ReadHeaderTimeout: time.Minute, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	go func() { log.Fatal(server.ListenAndServeTLS("", "")) }()
	return nil
}

func (c cluster) servingSecret(ctx context.Context) (*corev1.Secret, error) {
	const name = "cert-manager-webhook-ca"
	namespace := os.Getenv("POD_NAMESPACE")
	secret, err := c.core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	chain, key, err := cert.GenerateSelfSignedCertKey("cert-manager-webhook."+namespace+".svc", nil, nil)
	if err != nil {
		return nil, err
	}
	return c.core.Secrets(namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string][]byte{caKey: chain, corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key},
	}, metav1.CreateOptions{})
}

func admit(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not an admission review", http.StatusBadRequest)
		return
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the API server has gone
}
