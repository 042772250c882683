package kops

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

func readOwnEdit(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join("testdata/own-edit", name))
	return string(data), err
}

func pendingIn(t *testing.T, preview string, groups []issuer.Group) (Pending, error) {
	t.Helper()
	changes, err := parsePreview(preview)
	if err != nil {
		t.Fatal(err)
	}
	return classify(changes, groups, readOwnEdit)
}

// The preview is real. It shows lines that stay, such as `legacy: false`, as removed and added.
func TestOurOwnEditIsToldFromOthersByItsValues(t *testing.T) {
	const spec, nodeup = "ManagedFile/cluster-completed.spec", "ManagedFile/nodeupconfig-control-plane-us-east-1a"
	groups := []issuer.Group{{Name: "control-plane-us-east-1a", ControlPlane: true, APIServer: true}}
	preview, err := readOwnEdit("preview.txt")
	if err != nil {
		t.Fatal(err)
	}
	const added = "\n  \t\t+ "
	for name, tc := range map[string]struct {
		old, new  string
		unrelated []string
	}{
		"only ours":               {},
		"a value among the moved": {"+     legacy: false", "+     legacy: true", []string{spec}},
		"a flag beside ours":      {"+     auditLogMaxSize: 100", "+     auditLogMaxSize: 100" + added + "    maxRequestsInflight: 1", []string{spec, nodeup}},
		"a line in another block": {"+   iam:", "+   kubelet:", []string{spec}},
		"another file asset":      {"+ - content: |", "+ - content: x" + added + "  name: theirs" + added + "- content: |", []string{nodeup}},
		"an annotation":           {"+   generation: 8", "+   annotations: {a: b}", []string{spec}},
		"what is no YAML":         {"+   generation: 8", "+   generation: [", []string{spec}},
	} {
		p, err := pendingIn(t, strings.ReplaceAll(preview, tc.old, tc.new), groups)
		if err != nil || !slices.Equal(p.Unrelated, tc.unrelated) || len(p.Issuer)+len(p.Unrelated) != 3 {
			t.Errorf("%s: %+v, %v", name, p, err)
		}
	}
	if p, err := pendingIn(t, strings.ReplaceAll(preview, "generation: 7", "generation: 6"), groups); err == nil {
		t.Errorf("a preview of some other state gave %+v", p)
	}
}

func TestOnlyTheOrderOfAudiencesIsIgnored(t *testing.T) {
	const reordered = "  \tClientIDs           \t [b, a] -> [a, b]\n"
	for details, pending := range map[string]int{
		reordered: 0,
		"  \tClientIDs           \t [a] -> [a, b]\n":        1,
		reordered + "  \tTags                \t {} -> {}\n": 1,
		"   internal consistency error!\n":                  2,
	} {
		out := "Will modify resources:\n  IAMOIDCProvider/c\n" + details + "\nMust specify --yes to apply changes\n"
		if p, err := pendingIn(t, out, nil); err != nil || len(p.Issuer)+len(p.Unrelated) != pending {
			t.Errorf("%q: %+v, %v", details, p, err)
		}
	}
}

func compressed(t *testing.T, config string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := io.WriteString(w, config); err != nil || w.Close() != nil {
		t.Fatal("could not compress", err)
	}
	return `echo "` + base64.StdEncoding.EncodeToString(packed.Bytes()) + `" | base64 -d | gzip -d > conf/kube_env.yaml`
}

func TestCompressedUserDataIsOursOnlyIfNothingButTheHashChanges(t *testing.T) {
	before := compressed(t, "ConfigBase: s3://a\nNodeupConfigHash: one\n")
	rehashed := compressed(t, "ConfigBase: s3://a\nNodeupConfigHash: two\n")
	for name, tc := range map[string]struct {
		added []string
		ours  bool
	}{
		"the hash":          {[]string{rehashed}, true},
		"another field too": {[]string{compressed(t, "ConfigBase: s3://b\nNodeupConfigHash: two\n")}, false},
		"a new field":       {[]string{compressed(t, "ConfigBase: s3://a\nNodeupConfigHash: two\nAPIServerIPs: []\n")}, false},
		"the script too":    {[]string{rehashed, "export HTTP_PROXY=x"}, false},
		"not gzip":          {[]string{`echo "AAAA" | base64 -d | gzip -d > conf/kube_env.yaml`}, false},
		"compression off":   {[]string{"NodeupConfigHash: two"}, false},
	} {
		out := "Will modify resources:\n  LaunchTemplate/cp.masters.c\n  \tUserData\n  \t\t- " + before + "\n  \t\t+ " +
			strings.Join(tc.added, "\n  \t\t+ ") + "\n\nMust specify --yes to apply changes\n"
		p, err := pendingIn(t, out, []issuer.Group{{Name: "cp", APIServer: true}})
		if err != nil || len(p.Issuer)+len(p.Unrelated) != 1 || (len(p.Issuer) == 1) != tc.ours {
			t.Errorf("%s: %+v, %v", name, p, err)
		}
	}
}

func TestNoWaiverIsAdvisedThatWouldRewriteRolesOrSecurityGroups(t *testing.T) {
	for task, advice := range map[string]string{
		"IAMRolePolicy/own-profile":         "--update-arg=--lifecycle-overrides=IAMRole=ExistsAndWarnIfChanges,IAMRolePolicy=ExistsAndWarnIfChanges,IAMInstanceProfileRole=ExistsAndWarnIfChanges",
		"SecurityGroupRule sg-1: port=22/0": "--update-arg=--lifecycle-overrides=SecurityGroup=ExistsAndWarnIfChanges,SecurityGroupRule=ExistsAndWarnIfChanges",
		"AutoscalingGroup/nodes":            "",
	} {
		// The task comes after those that the message shows.
		check := Pending{Unrelated: append(slices.Repeat([]string{"DNSName/api"}, 5), task)}.Check()
		if !check.Blocks() || check.Fix.Flag != advice || strings.Contains(check.Remedy, "--waive") != (advice == "") {
			t.Errorf("%s: %+v", task, check)
		}
	}
}
