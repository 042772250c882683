//go:build terraform

package aws

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
	"issuer-migrate/test/terraform"
)

// module writes what `publish --out` does, and sets Terraform up there.
func (w *world) module(variables map[string]any) terraform.Module {
	dir := w.TempDir()
	for name, content := range must(oidc.Files(w.site)) {
		terraform.Write(w.T, dir, name, content)
	}
	if variables != nil {
		terraform.Write(w.T, dir, "terraform.tfvars.json", must(json.Marshal(variables)))
	}
	return terraform.Init(w.T, dir, *w.config.BaseEndpoint, w.site.Store.Region)
}

func (w *world) presentPolicy() map[string]any {
	policy := `{"Version":"2012-10-17","Statement":[` + strings.Join(w.policy(), ",") + `]}`
	return map[string]any{"existing_bucket_policies": []string{policy}}
}

func TestTerraformPublishes(t *testing.T) {
	none := map[string]any{"existing_bucket_policies": []string{}}
	for name, c := range map[string]struct {
		prepare func(*world) (variables map[string]any)
		kept    []string // parts of the present policy
	}{
		"a new bucket": {prepare: func(w *world) map[string]any { w.site.CreateBucket = true; return nil }},
		"an old one":   {prepare: func(w *world) map[string]any { w.oldBucket(); return none }},
		"a CDN":        {prepare: func(w *world) map[string]any { w.newBucket(); w.behindCDN(); return nil }},
		"labels": {prepare: func(w *world) map[string]any {
			w.site.CreateBucket, w.site.Labels = true, map[string]string{"cost center": "a@b.example", "team": "shop"}
			return nil
		}},
		"an account-regional bucket": {prepare: func(w *world) map[string]any {
			w.rename("-" + awsfront.Account + "-eu-west-1-an")
			w.site.CreateBucket = true
			return nil
		}},
		"our statement in the policy already": {kept: []string{`"Logs"`}, prepare: func(w *world) map[string]any {
			w.openBucket()
			w.setPolicy(append(statementsOf(string(must(oidc.Files(w.site))["bucket-policy.json"])), logReader)...)
			return w.presentPolicy()
		}},
		"a policy of its own": {kept: []string{`"aws:SecureTransport"`, `/logs/${aws:username}/\u003ca\u0026b\u003e/*"`}, prepare: func(w *world) map[string]any {
			w.newBucket()
			w.setPolicy(onlyTLS, logReader)
			w.site.AllowPublicPolicy = true
			return w.presentPolicy()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			module := w.module(c.prepare(w))
			module.Must("fmt", "-check", "-diff")
			module.Must("apply", "-auto-approve")
			w.works(w.site)
			for _, part := range c.kept {
				if policy := strings.Join(w.policy(), "\n"); !strings.Contains(policy, part) {
					t.Errorf("%s is lost from the policy:\n%s", part, policy)
				}
			}
			w.put(w.site.Store.Key("openid/v1/other"), "private", "")
			if status := w.anonymous(w.site.Store.Key("openid/v1/other")); status != http.StatusForbidden {
				t.Errorf("another object gives %d", status)
			}

			// None of the three undoes the work of another.
			w.site.AllowPublicPolicy, w.site.CreateBucket = false, false
			w.readOnly(awsfront.Settings{CDNs: map[string]string{cdnHost: *w.name()}}, func() { w.publish(w.site) })
			w.rewriteAsKops(w.site)
			module.Must("plan", "-detailed-exitcode")
		})
	}
}

func TestTerraformMakesTheCDN(t *testing.T) {
	for name, certificate := range map[string]string{"CloudFront's domain": "", "an own domain": certificateARN} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.blockEverything()
			w.site.Issuer, w.site.CDN, w.site.CreateBucket = oidc.PendingIssuer, &oidc.CDN{Certificate: certificate}, certificate == ""
			var variables map[string]any
			if certificate != "" {
				w.newBucket()
				w.setPolicy(onlyTLS)
				w.site.Issuer, variables = "https://"+*w.name()+".example.com/prod", w.presentPolicy()
			}
			module := w.module(variables)
			module.Must("fmt", "-check", "-diff")
			module.Must("apply", "-auto-approve")
			made := must(w.client.CloudFront.CDNURL(t.Context(), w.site.Store))
			if certificate == "" {
				w.site.Issuer = made
			}
			w.readOnly(awsfront.Settings{CNAMEs: map[string]string{*w.name() + ".example.com": strings.TrimPrefix(made, "https://")}}, func() { w.publish(w.site) })
			w.works(w.site)
			w.wantPrivate()
		})
	}
}

func TestTerraformAsksForThePresentPolicy(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.setPolicy(logReader)
	before := w.policy()
	output, err := w.module(nil).Run("apply", "-auto-approve")
	if err == nil || !strings.Contains(output, "existing_bucket_policies") || !slices.Equal(w.policy(), before) {
		t.Errorf("%v\n%s\nThe policy is %s", err, output, w.policy())
	}
}
