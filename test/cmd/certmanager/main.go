// Command certmanager stands in for one of cert-manager's three programs: controller, cainjector or webhook.
// Each has the account and rights of the real one, and does only what kOps' add-ons need of it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	certmanagerv1 "github.com/cert-manager/cert-manager/pkg/client/clientset/versioned/typed/certmanager/v1"
	admissionv1 "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"issuer-migrate/test/lab/workload"
)

// caKey is where a Secret has the certificate of its issuer.
const caKey = "ca.crt"

type cluster struct {
	core      corev1.CoreV1Interface
	admission admissionv1.AdmissionregistrationV1Interface
	certs     certmanagerv1.CertmanagerV1Interface
}

func main() {
	port := flag.String("port", "", "answer health checks on this `port`")
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0), *port); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, program, port string) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.Timeout = time.Minute
	c := cluster{corev1.NewForConfigOrDie(config), admissionv1.NewForConfigOrDie(config), certmanagerv1.NewForConfigOrDie(config)}
	reconcile := func(context.Context) error { return nil }
	switch program {
	case "controller":
		reconcile = c.issueCertificates
	case "cainjector":
		reconcile = c.injectCAs
	case "webhook":
		if err := c.startWebhook(ctx); err != nil {
			return err
		}
	default:
		return fmt.Errorf("cert-manager has no program %q", program)
	}
	if port != "" {
		health := http.Server{Addr: ":" + port, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Minute}
		go func() { log.Fatal(health.ListenAndServe()) }()
	}
	return workload.Every(2*time.Second, func() error {
		if err := reconcile(ctx); err != nil {
			log.Print(err)
		}
		return nil
	})
}
