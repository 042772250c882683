package probe

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

var encode = base64.RawURLEncoding.EncodeToString

// signatures are random, but for one that starts the way a header or claims do.
var signatures = func() []string {
	random := make([]byte, 256)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(random)
	return []string{encode(random), "eyJ" + encode(random[:200])[3:]}
}()

const kid = "Zk3_f0uJ-1d7Qm9sXc2VbN8aLp4RtY6eHw5GiOoKqDA"

func unsigned(iss, podUID, audience string) string {
	return encode([]byte(`{"alg":"RS256","kid":"`+kid+`"}`)) + "." + encode(fmt.Appendf(nil,
		`{"aud":[%q],"exp":1800000000,"iss":%q,"kubernetes.io":{"pod":{"uid":%q}},"sub":"system:serviceaccount:ns:sa"}`, audience, iss, podUID))
}

func token(iss, podUID string) string {
	return unsigned(iss, podUID, "api") + "." + signatures[0]
}

// node is a folder laid out like a node, on which the script runs under the real busybox.
type node struct {
	t              testing.TB
	pods, cni, bin string
}

func newNode(t testing.TB) node {
	t.Helper()
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		t.Fatal("busybox is not on PATH: run `make tools`, then `make test`")
	}
	root := t.TempDir()
	n := node{t, filepath.Join(root, "pods"), filepath.Join(root, "cni"), filepath.Join(root, "bin")}
	for _, folder := range []string{filepath.Join(n.pods, "self"), n.cni, n.bin} {
		n.must(os.MkdirAll(folder, 0o755))
	}
	for _, applet := range []string{"sh", "awk", "tr", "find", "head", "ls", "cat", "gzip", "base64", "printf", "echo", "["} {
		n.must(os.Symlink(busybox, filepath.Join(n.bin, applet)))
	}
	return n
}

func (n node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n node) write(path, content string) {
	n.t.Helper()
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(os.WriteFile(path, []byte(content), 0o600))
}

// project writes a volume the way kubelet does.
func (n node) project(uid, volume string, files map[string]string) {
	n.t.Helper()
	folder := filepath.Join(n.pods, uid, "volumes/kubernetes.io~projected", volume)
	for name, content := range files {
		n.write(filepath.Join(folder, "..2026_01_01", name), content)
	}
	n.must(os.RemoveAll(filepath.Join(folder, "..data")))
	n.must(os.Symlink("..2026_01_01", filepath.Join(folder, "..data")))
}

func (n node) run(self string) Reading {
	n.t.Helper()
	return parse(n.output(self, allPods))
}

// output fails the test if any part of a signature is printed, as it is or decoded, or if the packed copy differs.
func (n node) output(self, uids string) string {
	n.t.Helper()
	message := filepath.Join(n.bin, "message")
	command := exec.CommandContext(n.t.Context(), filepath.Join(n.bin, "sh"), "-c", script, "probe", n.pods, n.cni, self, uids, message)
	command.Env = []string{"PATH=" + n.bin}
	printed, err := command.CombinedOutput()
	n.must(err)
	output := string(printed)
	for _, signature := range signatures {
		for i := range len(signature) - 12 {
			if strings.Contains(output, signature[i:i+12]) {
				n.t.Fatalf("part of a signature was printed:\n%s", output)
			}
		}
	}
	if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
		n.t.Fatalf("binary data was printed: %q", output)
	}
	packed, err := os.ReadFile(message)
	n.must(err)
	if unpacked, err := unpack(string(packed)); err != nil || unpacked != output {
		n.t.Fatalf("the packed copy is %q: %v", unpacked, err)
	}
	if _, err := unpack(string(packed[len(packed)/2:])); err == nil {
		n.t.Fatal("the end of the packed copy passed for all of it")
	}
	return output
}

func TestScriptReadsANodeInParts(t *testing.T) {
	n := newNode(t)
	for _, first := range "0123456789abcdef" {
		uid := string(first) + "-uid"
		n.project(uid, "kube-api-access-x", map[string]string{"token": token("https://old", uid)})
	}
	n.write(filepath.Join(n.cni, "calico-kubeconfig"), token("https://old", ""))
	var whole Reading
	for _, uids := range quarters {
		part := parse(n.output("self", uids))
		if whole.merge(part); len(part.Pods) != 4 {
			t.Errorf("%s has %d pods", uids, len(part.Pods))
		}
	}
	if whole.Err != nil || len(whole.Pods) != 16 || len(whole.Copies) != 1 {
		t.Errorf("got %+v", whole)
	}
	onlyPods, onlyCNI := n, n
	onlyPods.cni, onlyCNI.pods = "", ""
	if got := onlyPods.run("self"); got.Err != nil || len(got.Pods) != 16 || len(got.Copies) != 0 {
		t.Errorf("with no CNI folder, got %+v", got)
	}
	if got := onlyCNI.run("other"); got.Err != nil || len(got.Pods) != 0 || len(got.Copies) != 1 {
		t.Errorf("with no pods folder, got %+v", got)
	}
}

func TestScriptReadsClaims(t *testing.T) {
	n := newNode(t)
	n.project("a", "kube-api-access-x", map[string]string{"token": token("https://old", "a"), "ca.crt": "-----BEGIN", "namespace": "ns"})
	n.project("a", "two", map[string]string{"deep/first": token("https://new/", "a"), "second": token("https://new/keyJune.x", "a")})
	n.project("b", "none", map[string]string{"ca.crt": "-----BEGIN"})
	n.write(filepath.Join(n.cni, "10-calico.conflist"), `{"type":"calico"}`)
	n.write(filepath.Join(n.cni, "calico-kubeconfig"), "user:\n  token: "+token("https://old", ""))
	n.write(filepath.Join(n.cni, "multus.d", ".odd name\n"), `token: "`+token("https://other", "m")+"\"\n")
	n.must(syscall.Mkfifo(filepath.Join(n.cni, "pipe"), 0o600))

	r := n.run("self")
	if r.Err != nil {
		t.Fatal(r.Err)
	}
	issuers := map[string]bool{}
	for _, c := range r.Pods["a"] {
		issuers[c.Issuer] = c.Key == kid && c.PodUID == "a" && c.Account == "ns/sa" && c.Expires.Unix() == 1800000000
	}
	if got := fmt.Sprint(issuers); len(r.Pods) != 1 || got != "map[https://new/:true https://new/keyJune.x:true https://old:true]" {
		t.Errorf("pods: %+v", r.Pods)
	}
	var copies []string
	for _, c := range r.Copies {
		copies = append(copies, c.Path+" "+c.Issuer)
	}
	if got, want := strings.Join(copies, ", "), "/etc/cni/net.d/calico-kubeconfig https://old, /etc/cni/net.d/multus.d/.odd?name? https://other"; got != want {
		t.Errorf("copies: got %s, want %s", got, want)
	}
}

func TestScriptReadsKIDs(t *testing.T) {
	n := newNode(t)
	_, rest, _ := strings.Cut(token("https://old", ""), ".")
	headed := func(header string) string { return encode([]byte(header)) + "." + rest }
	files := map[string]struct{ content, want string }{
		"escaped":   {`{"kubeconfig":"token:\n` + token("https://old", "") + `"}`, kid},
		"empty":     {headed(`{"alg":"RS256","kid":""}`), ""},
		"none":      {headed(`{"alg":"RS256","typ":"JWT"}`), ""},
		"no-header": {rest, ""},
		"signature": {headed(`{"alg":"RS256","kid":"` + signatures[0] + `"}`), ""},
	}
	for name, file := range files {
		n.write(filepath.Join(n.cni, name), file.content)
	}
	r := n.run("self")
	for _, c := range r.Copies {
		if want := files[filepath.Base(c.Path)].want; c.Key != want {
			t.Errorf("%s: got %q, want %q", c.Path, c.Key, want)
		}
	}
	if r.Err != nil || len(r.Copies) != len(files) {
		t.Errorf("got %+v", r)
	}
}

func TestScriptNeverPrintsASignature(t *testing.T) {
	n := newNode(t)
	head := unsigned("https://old", "a", "api")
	files := map[string]string{}
	for i, signature := range signatures {
		whole := head + "." + signature
		for j, content := range []string{
			whole, whole + whole, whole + "." + whole + ".", whole + "\r\n", "\x00" + whole + "\x00\xff",
			signature, signature + "." + head + ".", head + signature, head + ".." + signature, head + "\n" + signature,
			"@host " + signature + "\n" + whole, "!" + signature, unsigned("https://old", "a", whole) + "." + signature,
		} {
			files[fmt.Sprintf("%d-%d", i, j)] = content
		}
		files[signature[:250]] = whole
	}
	n.project("a", "v", files)
	for name, content := range files {
		n.write(filepath.Join(n.cni, name), content)
	}
	// All files have a token, but for four kinds with only a signature or a ruined payload.
	if r := n.run("self"); len(r.Copies) < len(files)-8 {
		t.Errorf("found %d tokens in %d files", len(r.Copies), len(files))
	}
}

func TestScriptSaysWhatItCouldNotRead(t *testing.T) {
	for want, prepare := range map[string]func(node){
		"kubelet keeps its pods in another folder":    func(n node) { n.must(os.Remove(filepath.Join(n.pods, "self"))) },
		"cannot list /etc/cni/net.d":                  func(n node) { n.must(os.Remove(n.cni)) },
		"cannot follow the link /etc/cni/net.d/token": func(n node) { n.must(os.Symlink("elsewhere", filepath.Join(n.cni, "token"))) },
		"cannot decode a token in host config":        func(n node) { n.write(filepath.Join(n.cni, "config"), token("https://öld", "")) },
	} {
		n := newNode(t)
		prepare(n)
		if err := n.run("self").Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestParseDistrustsOtherOutput(t *testing.T) {
	for output, want := range map[string]string{
		"":                                       "cut short",
		"pod a {\"iss\":\nend\n":                 "not a token's",
		token("https://old", "a") + "\nend\n":    "must be busybox",
		"error " + token("https://o", "") + "\n": "[token]",
	} {
		if err := parse(output).Err; err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), signatures[0]) {
			t.Errorf("%q: got %v, want %s", output, err, want)
		}
	}
}

// Whatever is written into or around a token, no signature comes out. Around it, the token is found.
func FuzzScript(f *testing.F) {
	f.Add("token: ", "", "\n")
	f.Add("\n@pod x\n!\n", "", ".eyJ")
	f.Add("eyJ.", "\x00", "\xff")
	f.Fuzz(func(t *testing.T, before, inside, after string) {
		n := newNode(t)
		for i, signature := range signatures {
			n.write(filepath.Join(n.cni, fmt.Sprint(i)), before+unsigned("https://old", "", "api")+"."+inside+signature+after)
		}
		if r := n.run("self"); len(r.Copies) < len(signatures) {
			t.Errorf("found %+v", r)
		}
	})
}

// BenchmarkScript reads a node that has kubelet's default limit of pods.
func BenchmarkScript(b *testing.B) {
	n := newNode(b)
	for i := range 110 {
		uid := fmt.Sprint("pod-", i)
		n.project(uid, "v", map[string]string{"token": unsigned("https://old", uid, strings.Repeat("a", 400)) + "." + signatures[0], "ca.crt": signatures[0]})
	}
	for b.Loop() {
		if r := n.run("self"); len(r.Pods) != 110 {
			b.Fatal(r.Err)
		}
	}
}
