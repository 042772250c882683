package rollout

import (
	"cmp"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// credentialsExpiry finds the end of the credentials that can't renew themselves:
// a client certificate (kOps' admin ones last 18 h), and AWS keys in the environment.
func credentialsExpiry(kube *rest.Config) Limit {
	var first Limit
	certs, err := cert.ParseCertsPEM(kube.CertData)
	if err != nil && kube.CertFile != "" {
		certs, _ = cert.CertsFromFile(kube.CertFile)
	}
	if len(certs) > 0 {
		first = Limit{At: certs[0].NotAfter, What: "the kubeconfig's client certificate expires"}
	}
	if at, err := time.Parse(time.RFC3339, cmp.Or(os.Getenv("AWS_CREDENTIAL_EXPIRATION"), os.Getenv("AWS_SESSION_EXPIRATION"))); err == nil {
		first = first.earlier(Limit{At: at, What: "the AWS credentials expire"})
	}
	return first
}
