package manifest

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

const banner = "\n//\n//   WARNING: Do not use a '--full' cluster specification to define a Kubernetes installation.\n//\n\n"

func aliasBomb() string {
	bomb := "  l0: &l0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("  l%d: &l%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*l%d,", i-1), 9))
	}
	return bomb
}

var badInputs = map[string]struct{ text, want string }{
	"empty":               {"# nothing\n", "c.yaml has no kOps Cluster: it is empty"},
	"a misspelt kind":     {strings.Replace(head, "Cluster", "cluster", 1), `it has the kind "cluster" of "kops.k8s.io/v1alpha2"`},
	"a code fence":        {"```yaml\n" + head + "```\n", "c.yaml:1: a Markdown code fence"},
	"a no-break space":    {strings.Replace(head, "kind: ", "kind:\u00a0", 1), "c.yaml:2: a no-break space"},
	"a comment in JSON":   {"{\n  // why\n  \"kind\": 1\n}\n", "c.yaml:2: neither JSON nor YAML has // comments"},
	"only a group":        {groupDoc("a", "b", "{}"), "c.yaml has no kOps Cluster"},
	"prose":               {"hello\n", "c.yaml:1: this is not a kOps manifest"},
	"a stray marker":      {head + "  channel: a\n---\n  project: b\n", "c.yaml:8: this is not a kOps manifest"},
	"no spec":             {head, `c.yaml:5: the Cluster "a.example.com" has no spec`},
	"no name":             {strings.Replace(head, "name:", "nom:", 1), "this Cluster has no name"},
	"another version":     {strings.Replace(head, "v1alpha2", "v1alpha3", 1), `c.yaml:1: apiVersion "kops.k8s.io/v1alpha3" is not supported`},
	"twice":               {head + "---\n" + head, `c.yaml:7: the Cluster "a.example.com" is also defined at c.yaml:1`},
	"two clusters":        {head + "---\n" + strings.Replace(head, "a.example", "b.example", 1), `c.yaml has 2 clusters: ["a.example.com" "b.example.com"]. Choose one with --name`},
	"--full":              {banner + head, "c.yaml:3: this is the output of `kops get cluster --full`"},
	"--full as JSON":      {banner + "{}", "c.yaml:3: this is the output of `kops get cluster --full`"},
	"a template's value":  {head + "  channel: {{ .channel }}\n", "c.yaml:6: this is a template"},
	"a template's action": {head + "  channel: a\n{{ if .private }}\n  project: b\n{{ end }}\n", "c.yaml:7: this is a template"},
	"a quoted template":   {head + "  subnets:\n  - zone: \"{{ .region }}a\"\n", "c.yaml:7: this is a template"},
	"envsubst":            {head + "  kubernetesVersion: ${VERSION}\n", "c.yaml:6: this is a template"},
	"a templated number":  {head + "  channel: a\n" + groupDoc("w", "a.example.com", "\n  minSize: $SIZE"), "c.yaml:14: this is a template"},
	"braces in a script":  {head + "  hooks:\n  - manifest: |\n      {{ x }}\n  channel: a: b\n", "c.yaml:9: not valid YAML"},
	"a merge conflict":    {head + "<<<<<<< HEAD\n  channel: a\n=======\n  channel: b\n>>>>>>> main\n", "c.yaml:6: a merge conflict"},
	"a duplicate key":     {head + "  kubeAPIServer: {}\n  channel: a\n  \"kubeAPIServer\": {}\n", `c.yaml:8: duplicate key "kubeAPIServer", first at c.yaml:6`},
	"a duplicate in JSON": {"{\"kind\": 1,\n\"kind\": 2}", `c.yaml:2: duplicate key "kind"`},
	"a missing ---":       {head + "  channel: a\n" + strings.TrimPrefix(groupDoc("w", "a.example.com", "{}"), "---\n"), `c.yaml:7: duplicate key "apiVersion", first at c.yaml:1. A line of --- is missing`},
	"a second issuer":     {head + "  kubeAPIServer:\n    serviceAccountIssuer: a\n    serviceAccountIssuer: b\n", `c.yaml:8: duplicate key "serviceAccountIssuer"`},
	"a second iam":        {head + "  iam: {useServiceAccountExternalPermissions: true}\n  iam: {}\n", `c.yaml:7: duplicate key "iam"`},
	"a second role":       {head + "  channel: a\n" + groupDoc("w", "a.example.com", "\n  role: Master\n  role: Node"), `duplicate key "role"`},
	"Terraform's block":   {head + "  etcdClusters:\n  - etcdMembers:\n${members}\n    name: main\n", "c.yaml:8: this is a template"},
	"Terraform's call":    {head + "  sshAccess: [${join(\",\", cidrs)}]\n", "c.yaml:6: this is a template"},
	"envsubst's block":    {head + "  channel: a\n$EXTRA\n  project: b\n", "c.yaml:7: this is a template"},
	"Jinja's comment":     {head + "  channel: a\n{# why #}\n  project: b\n", "c.yaml:7: this is a template"},
	"ytt":                 {head + "  kubernetesVersion: #@ data.values.version\n", "c.yaml:6: this is a template"},
	"a string for a list": {head + "  kubeAPIServer:\n    additionalServiceAccountIssuers: a\n", "c.yaml:7: spec.kubeAPIServer.additionalServiceAccountIssuers must be a list, but is a string"},
	"a number for text":   {head + "  kubernetesVersion: 1.30\n", "c.yaml:6: spec.kubernetesVersion must be a string, but is a number. Put it in quotes"},
	"quoted true":         {head + "  iam:\n    legacy: 'true'\n", "c.yaml:7: spec.iam.legacy must be true or false, but is a string"},
	"in a list":           {head + "  subnets:\n  - name: a\n  - name: no\n", "c.yaml:8: spec.subnets[1].name must be a string, but is true or false"},
	"a list for a map":    {head + "  kubeAPIServer:\n  - logLevel: 2\n", "c.yaml:7: spec.kubeAPIServer must be a mapping, but is a list"},
	"a bad duration":      {head + "  kubeAPIServer:\n    eventTTL: soon\n", "c.yaml:7: spec.kubeAPIServer.eventTTL is not valid"},
	"a tab":               {head + "  channel: a\n\tproject: b\n", "c.yaml:7: this line is indented with a tab"},
	"a later document":    {groupDoc("n", "x", "{}") + "---\n" + head + "  channel: a: b\n", "c.yaml:14: not valid YAML"},
	"text after the end":  {"{apiVersion: v1, kind: A}\nb: c\n", "not valid YAML"},
	"an unknown anchor":   {head + "  channel: *c\n", "c.yaml:6: the alias *c has no anchor"},
	"an alias bomb":       {head + aliasBomb(), "expands to more than 4 MiB"},
	"an escape in a key":  {head + "  cloudLabels: {\"\\e[2J\\n\": [a]}\n", `spec.cloudLabels.\x1b[2J\n must be a string`},
	"a long list":         {head + "  sshAccess: [" + strings.Repeat("a,", maxValues) + "]\n", "more than 30000 keys and values"},
	"a long document":     {head + "  channel: " + strings.Repeat("a", maxDocument) + "\n", "c.yaml:1: this document is larger than 1 MiB"},
	"deep brackets":       {head + "  a: " + strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth) + "\n", "nested more than 100 deep"},
	"many documents":      {strings.Repeat("---\n~\n", 2*maxDocuments), "more than 5000 documents"},
	"many issuers":        {head + "  kubeAPIServer: {additionalServiceAccountIssuers: [" + strings.Repeat("a,", maxItems+1) + "]}\n", "has 101 items"},
	"a cycle":             {head + "  a: &a [*a]\n", "c.yaml:6: the alias *a contains itself"},
}

func TestBadInputIsRefusedWithItsPlaceAndCause(t *testing.T) {
	for name, c := range badInputs {
		for _, saving := range []string{"as it is", "CRLF", "PowerShell"} {
			t.Run(name+"/"+saving, func(t *testing.T) {
				_, err := parseText(savings[saving](c.text))
				wantError(t, err, c.want)
			})
		}
	}
}

func TestBadBytesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		head + "# caf\xe9\n":                         "c.yaml:6: the byte 0xE9 is not UTF-8",
		bom + head + "# caf\xe9\n":                   "c.yaml:6: the byte 0xE9 is not UTF-8",
		"\x1f\x8b\x08":                               "c.yaml:1: the control character U+001F",
		savings["PowerShell"](head) + "\x00":         "cut short",
		savings["PowerShell"](head+"#") + "\x00\xd8": "damaged",          // half a surrogate pair
		"\xff\xfe\x00\x00a\x00\x00\x00":              "save it as UTF-8", // UTF-32
		asUTF16(binary.LittleEndian, head):           "save it as UTF-8", // no byte order mark
		strings.Repeat("#", maxInput+1):              "larger than 16 MiB",
	} {
		_, err := parseText(text)
		wantError(t, err, want)
	}
}

func TestClusterOfAUsualManifest(t *testing.T) {
	want := issuer.Cluster{
		Name: "prod.example.com", Cloud: "aws", Region: "eu-central-1", KubernetesVersion: "1.33.4",
		StateStores:   []string{"s3://example-state/prod.example.com"},
		DefaultIssuer: "https://api.internal.prod.example.com", Authenticators: []string{"https://login.example.com"},
		AuditPolicyFile: "/srv/kubernetes/kube-apiserver/audit.yaml",
		OwnAudit:        true, AuditPolicies: map[string]string{"/srv/kubernetes/kube-apiserver/audit.yaml": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n"},
		CloudLabels: map[string]string{"environment": "prod", "team": "platform"},
		Addons:      issuer.Addons{CertManager: true},
		Groups: []issuer.Group{
			{Name: "control-plane-a", ControlPlane: true, APIServer: true, MinSize: 1},
			{Name: "control-plane-b", ControlPlane: true, APIServer: true, MinSize: 1},
			{Name: "control-plane-c", ControlPlane: true, APIServer: true, MinSize: 1},
			{Name: "nodes-a", MinSize: 4}, {Name: "nodes-b", MinSize: 4}, {Name: "nodes-c", MinSize: 4},
		},
	}
	for name, save := range savings {
		m := mustParse(t, save(readText(t, "testdata/usual.yaml")))
		got := m.Cluster()
		got.Files, got.GroupFiles, got.AuditValues = nil, nil, nil // they have tests of their own
		if !reflect.DeepEqual(got, want) || m.Generation() != 7 {
			t.Errorf("%s: generation %d and\n%+v, want 7 and\n%+v", name, m.Generation(), got, want)
		}
	}
}

func TestClusterFacts(t *testing.T) {
	const (
		public = "  kubernetesApiAccess: ['::/0']\n  kubeAPIServer: {anonymousAuth: yes}\n"
		flag   = "sed -i s/x/--service-account-issuer=y/"
	)
	for _, c := range []struct {
		spec, field string
		want        any
	}{
		{public, "DefaultIssuer", "https://api.a.example.com"},
		{public + "  masterPublicName: k.example.com\n", "DefaultIssuer", "https://k.example.com"},
		{public + "  topology: {dns: {type: None}}\n", "DefaultIssuer", "https://api.internal.a.example.com"},
		{public + "  topology: {dns: {type: Private}}\n", "DefaultIssuer", "https://api.a.example.com"},
		{strings.Replace(public, "::/0", "10.0.0.0/8", 1), "DefaultIssuer", "https://api.internal.a.example.com"},
		{strings.Replace(public, "yes", "no", 1), "DefaultIssuer", "https://api.internal.a.example.com"},
		{"  cloudProvider: aws\n  subnets: [{id: subnet-1}, {zone: us-gov-west-1a}]\n", "Region", "us-gov-west-1"},
		{"  cloudProvider: aws\n  subnets: [{zone: us-west-2-lax-1a}]\n", "Region", "us-west-2"},
		{"  cloudProvider: openstack\n  subnets: [{zone: eu-west-1a}]\n", "Region", ""},
		{"  nonMasqueradeCIDR: ::/0\n", "IPv6Only", true},
		{"  keyStore: s3://k\n  configBase: s3://c\n  secretStore: s3://k\n", "StateStores", []string{"s3://c", "s3://k"}},
		{"  kubeApiServer: {serviceAccountIssuer: ignored}\n", "Fields", issuer.Fields{}},
		{"  kubeAPIServer: {serviceAccountIssuer: a, <<: {serviceAccountIssuer: b}}\n", "Fields", issuer.Fields{Issuer: "b"}},
		{"  serviceAccountIssuerDiscovery: {discoveryService: {url: u}}\n", "DiscoveryService", "u"},
		{"  iam: {serviceAccountExternalPermissions: [{namespace: a, name: b}]}\n", "RoleAccounts", []string{"a/b"}},
		{"  iam: {useServiceAccountExternalPermissions: true}\n", "ExternalPermissions", true},
		{"  podIdentityWebhook: {enabled: true}\n", "PodIdentityWebhook", true},
		{"  kubeAPIServer: {authenticationConfigFile: /a}\n  fileAssets:\n  - content: '{kind: AuthenticationConfiguration, jwt: [{issuer: {url: u}}]}'\n", "Authenticators", []string{"u"}},
		{"  hooks:\n  - {name: fix, manifest: " + flag + "}\n  - execContainer: {command: [" + flag + "]}\n", "FlagOverrides", []string{"hook fix", "hook number 2"}},
		{"  fileAssets: [{name: f, isBase64: true, content: " + base64.StdEncoding.EncodeToString([]byte(flag)) + "}]\n", "FlagOverrides", []string{"file asset f"}},
		{"  hooks:\n  - {disabled: true, manifest: " + flag + "}\n  - {roles: [Node], manifest: " + flag + "}\n  - manifest: system:service-account-issuer-discovery\n", "FlagOverrides", []string(nil)},
		{"  channel: a\n" + groupDoc("cp", "", "{role: Master, additionalUserData: [{name: u, content: "+flag+"}]}") + groupDoc("w", "", "{role: Node, hooks: [{manifest: "+flag+"}]}"),
			"FlagOverrides", []string{"user data u of instance group cp"}},
		{"  rollingUpdate: {drainAndTerminate: false}\n" + groupDoc("b", "", "{role: APIServer, minSize: 3}") + groupDoc("c", "another", "{}") +
			groupDoc("a", "a.example.com", "{role: ControlPlane, rollingUpdate: {drainAndTerminate: true}}"),
			"Groups", []issuer.Group{{Name: "a", ControlPlane: true, APIServer: true, MinSize: 1}, {Name: "b", APIServer: true, MinSize: 3, KeepsInstances: true}}},
	} {
		if got := reflect.ValueOf(mustParse(t, head+c.spec).Cluster()).FieldByName(c.field).Interface(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s is %#v, want %#v, for\n%s", c.field, got, c.want, c.spec)
		}
	}
}

func TestANameChoosesAmongClustersInSeveralFiles(t *testing.T) {
	sources := []Source{
		{Name: "groups", Data: []byte(groupDoc("one", "a.example.com", "{}") + groupDoc("two", "b.example.com", "{}") + groupDoc("whose", "", "{}"))},
		{Name: "a", Data: []byte(head + "  channel: a\n")},
		{Name: "b", Data: []byte(strings.Replace(head, "a.example", "b.example", 1) + "  channel: b\n")},
	}
	m, err := Parse(sources, "b.example.com")
	if err != nil {
		t.Fatal(err)
	}
	if groups := m.Cluster().Groups; m.Source().Name != "b" || len(groups) != 1 || groups[0].Name != "two" {
		t.Errorf("got file %s with the groups %v", m.Source().Name, groups)
	}
	_, err = Parse(sources[:2], "b.example.com")
	wantError(t, err, `no Cluster "b.example.com", only ["a.example.com"]`)
}

func TestParseAppliedSkipsTheBanner(t *testing.T) {
	c, err := ParseApplied([]byte(banner + head + "  kubeAPIServer: {serviceAccountIssuer: a}\n"))
	if err != nil || c.Fields.Issuer != "a" {
		t.Errorf("got %+v, %v", c.Fields, err)
	}
}

func TestLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"c/cluster.YAML": savings["PowerShell"](head), "c/groups/a.yml": head, "c/b.json": `{"apiVersion": "kops.k8s.io/v1alpha2"}`,
		"c/values.yaml": "a: {{ b", "c/cluster.yaml.orig": head, "c/.git/x.yaml": head, "empty/README.md": "",
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	sources, err := Load([]string{"./c/b.json", "c", "-", "-"}, strings.NewReader("piped"))
	var names []string
	for _, s := range sources {
		names = append(names, s.Name)
	}
	if want := []string{"./c/b.json", "c/cluster.YAML", "c/groups/a.yml", Stdin}; err != nil || !slices.Equal(names, want) {
		t.Errorf("loaded %q (%v), want %q", names, err, want)
	}

	_, err = Load([]string{"missing.yaml"}, nil)
	wantError(t, err, "can't read missing.yaml: no such file")
	_, err = Load([]string{"empty"}, nil)
	wantError(t, err, "the folder empty has no")
	huge := bytes.NewReader(make([]byte, 2*maxInput))
	_, err = Load([]string{"-"}, huge)
	wantError(t, err, "stdin: the input is larger than 16 MiB")
	if huge.Len() < maxInput-1 {
		t.Error("Load read on past the limit")
	}
}

func TestARepeatedKeyElsewhereIsReadAsKopsReadsIt(t *testing.T) {
	text := head + "  fileAssets: [{name: a, content: --service-account-issuer=x}]\n  iam: {legacy: true, legacy: false}\n  fileAssets: []\n" +
		"---\napiVersion: v1\nkind: ConfigMap\ndata: {a: b, a: c}\n"
	m := mustParse(t, text)
	want := []string{"spec.iam.legacy is written twice, at c.yaml:7 and c.yaml:7", "spec.fileAssets is written twice, at c.yaml:6 and c.yaml:8"}
	if c := m.Cluster(); !reflect.DeepEqual(c.RepeatedKeys, want) || len(c.FlagOverrides) > 0 {
		t.Errorf("got %q and %q", c.RepeatedKeys, c.FlagOverrides)
	}
	if back := textOf(mustEdit(t, mustEdit(t, m, atSwitch), issuer.Fields{})); back != text {
		t.Errorf("there and back gives\n%s", back)
	}
}
