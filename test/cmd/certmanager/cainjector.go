package main

import (
	"bytes"
	"context"
	"errors"
	"log"
	"strings"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// injectCAs gives each webhook the CA that its configuration's annotation names.
func (c cluster) injectCAs(ctx context.Context) error {
	mutating, err := c.admission.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	validating, err := c.admission.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, config := range mutating.Items {
		if len(config.Webhooks) == 1 && c.inject(ctx, config.Annotations, &config.Webhooks[0].ClientConfig) {
			_, err := c.admission.MutatingWebhookConfigurations().Update(ctx, &config, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	for _, config := range validating.Items {
		if len(config.Webhooks) == 1 && c.inject(ctx, config.Annotations, &config.Webhooks[0].ClientConfig) {
			_, err := c.admission.ValidatingWebhookConfigurations().Update(ctx, &config, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// inject reports whether it changed the client's CA.
func (c cluster) inject(ctx context.Context, annotations map[string]string, client *admissionv1.WebhookClientConfig) bool {
	ca, err := c.wantedCA(ctx, annotations)
	if err != nil {
		log.Print(err)
	}
	if len(ca) == 0 || bytes.Equal(ca, client.CABundle) {
		return false
	}
	client.CABundle = ca
	return true
}

func (c cluster) wantedCA(ctx context.Context, annotations map[string]string) ([]byte, error) {
	namespace, name, _ := strings.Cut(annotations[cmv1.WantInjectFromSecretAnnotation], "/")
	if from, ok := annotations[cmv1.WantInjectAnnotation]; ok {
		namespace, name, _ = strings.Cut(from, "/")
		certificate, err := c.certs.Certificates(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		name = certificate.Spec.SecretName
	}
	if name == "" {
		return nil, nil
	}
	secret, err := c.core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return secret.Data[caKey], nil
}
