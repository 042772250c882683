package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	cmmeta "github.com/cert-manager/cert-manager/pkg/apis/meta/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// issueCertificates gives each Certificate of a CA issuer its Secret, and says in its status whether it has one.
func (c cluster) issueCertificates(ctx context.Context) error {
	list, err := c.certs.Certificates("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, certificate := range list.Items {
		_, err := c.core.Secrets(certificate.Namespace).Get(ctx, certificate.Spec.SecretName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			err = c.issue(ctx, &certificate)
		}
		ready := cmv1.CertificateCondition{Type: cmv1.CertificateConditionReady, Status: cmmeta.ConditionTrue, Reason: "Ready"}
		if err != nil {
			ready.Status, ready.Reason = cmmeta.ConditionFalse, "DoesNotExist"
			errs = append(errs, err)
		}
		if old := certificate.Status.Conditions; len(old) == 0 || old[0].Status != ready.Status {
			ready.ObservedGeneration = certificate.Generation
			certificate.Status.Conditions = []cmv1.CertificateCondition{ready}
			_, err := c.certs.Certificates(certificate.Namespace).UpdateStatus(ctx, &certificate, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (c cluster) issue(ctx context.Context, certificate *cmv1.Certificate) error {
	issuer, err := c.certs.Issuers(certificate.Namespace).Get(ctx, certificate.Spec.IssuerRef.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if issuer.Spec.CA == nil {
		return fmt.Errorf("the issuer %s is not a CA", issuer.Name)
	}
	secrets := c.core.Secrets(certificate.Namespace)
	ca, err := secrets.Get(ctx, issuer.Spec.CA.SecretName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	data, err := sign(certificate.Spec, ca.Data[corev1.TLSCertKey], ca.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	_, err = secrets.Create(ctx, &corev1.Secret{Type: corev1.SecretTypeTLS, Data: data, ObjectMeta: metav1.ObjectMeta{
		Name: certificate.Spec.SecretName,
		// kOps starts the controller with --enable-certificate-owner-ref.
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(certificate, cmv1.SchemeGroupVersion.WithKind(cmv1.CertificateKind))},
	}}, metav1.CreateOptions{})
	return err
}

// sign returns the data of a certificate's Secret.
func sign(spec cmv1.CertificateSpec, caPEM, caKeyPEM []byte) (map[string][]byte, error) {
	ca, err := tls.X509KeyPair(caPEM, caKeyPEM)
	if err != nil {
		return nil, err
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: spec.CommonName}, DNSNames: spec.DNSNames,
		NotBefore: time.Now(), NotAfter: time.Now().Add(cmv1.DefaultCertificateDuration),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	certificatePEM, certificateErr := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return map[string][]byte{caKey: caPEM, corev1.TLSCertKey: certificatePEM, corev1.TLSPrivateKeyKey: keyPEM}, errors.Join(certificateErr, keyErr)
}
