package oidc

import (
	"bytes"
	"context"
	_ "embed" // the Terraform template
	"errors"
	"fmt"
	"strings"
	"text/template"
	"unicode"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

const policyFile = "bucket-policy.json"

//go:embed main.tf.tmpl
var terraformTemplate string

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
	if s.direct() {
		files[policyFile] = []byte(awspolicy.Policy{}.With(s.grant()).Indented())
	}
	terraform, err := template.New("").Funcs(template.FuncMap{"quote": hclString, "list": hclList}).Parse(terraformTemplate)
	if err != nil {
		return nil, err
	}
	tagWidth := 0 // to align them as `terraform fmt` does
	for key := range s.tags() {
		tagWidth = max(tagWidth, len(hclString(key)))
	}
	var out bytes.Buffer
	err = terraform.Execute(&out, map[string]any{
		"Site": s, "Direct": s.direct(), "Audiences": s.audiences(), "Thumbprints": thumbprints,
		"Tags": s.tags(), "TagWidth": tagWidth, "PolicyFile": policyFile,
		"Documents": map[string]string{"discovery": issuer.DiscoveryPath, "keys": issuer.KeysPath},
	})
	files["main.tf"] = out.Bytes()
	return files, err
}

// ImportBlock returns the Terraform that imports the site's provider as the
// resource that `kops update --target=terraform` declares for it.
func (c *Client) ImportBlock(ctx context.Context, s Site) (string, error) {
	if s.Cluster == "" {
		return "", errors.New("an import block needs the cluster's name")
	}
	a, err := c.account(ctx)
	if err != nil {
		return "", err
	}
	name := strings.Map(func(r rune) rune { // a cluster's name is a DNS name, whose dots kOps turns to hyphens
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' {
			return r
		}
		return '-'
	}, s.Cluster)
	if unicode.IsDigit(rune(name[0])) {
		name = "prefix_" + name
	}
	return fmt.Sprintf("import {\n  to = aws_iam_openid_connect_provider.%s\n  id = %s\n}\n", name, hclString(string(a.provider(s.Issuer)))), nil
}

// hclString quotes text so that Terraform takes it literally.
func hclString(text string) string {
	var b strings.Builder
	for _, r := range strings.NewReplacer(`\`, `\\`, `"`, `\"`, "${", "$${", "%{", "%%{").Replace(text) {
		if unicode.IsControl(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}

func hclList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = hclString(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
