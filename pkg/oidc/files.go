package oidc

import (
	"fmt"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

const (
	policyFile = "bucket-policy.json"
	// discoveryTemplate takes the place of a discovery document that names PendingIssuer. Terraform fills it in.
	discoveryTemplate = "openid-configuration.template"
)

// Files returns, by relative path, what others need to publish the site: the two
// documents, Terraform (main.tf) and, unless a CDN serves it, a bucket policy with
// the one statement to add (bucket-policy.json). It makes no request.
func Files(s Site) (map[string][]byte, error) {
	for _, check := range s.validate() {
		if check.Blocks() {
			return nil, fmt.Errorf("%s. %s", check.Message, check.Remedy)
		}
	}
	files, err := s.documents()
	if err != nil {
		return nil, err
	}
	if s.Issuer == PendingIssuer {
		files[discoveryTemplate] = files[issuer.DiscoveryPath]
		delete(files, issuer.DiscoveryPath)
	}
	if s.direct() {
		files[policyFile] = []byte(awspolicy.Policy{}.With(s.grant()).Indented())
	}
	files["main.tf"] = []byte(s.terraform())
	return files, nil
}
