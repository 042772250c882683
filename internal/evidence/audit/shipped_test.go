package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestEachReportedShapeGivesOneStaleUse(t *testing.T) {
	want, err := read(t.Context(), "../../../testdata/audit/plain.log")
	if err != nil || len(want.Uses) != 1 || want.Uses[0].Account != "shop/ci" || !want.Uses[0].Stale {
		t.Fatalf("got %+v, %v", want, err)
	}
	paths, _ := filepath.Glob("../../../testdata/audit/*")
	for _, path := range paths {
		if got, err := read(t.Context(), path); err != nil || !reflect.DeepEqual(got.Uses, want.Uses) {
			t.Errorf("%s: got %+v, %v", path, got.Uses, err)
		}
	}
}

// marked has an event with each mark of a token.
func marked() string {
	return line(1, "admin", "kubectl", "", issuesID) + line(5, ci, "a", withID+","+withPod, "") +
		line(90, ci, "b", withPod, staleNote) + line(91, ci, "c", "", `"authentication.k8s.io/legacy-token":"`+ci+`"`)
}

func TestRewrittenKeysAndJoinedRecordsLoseNothing(t *testing.T) {
	plain := marked()
	want, err := read(t.Context(), files(t, plain)...)
	if err != nil || len(want.Uses) != 3 {
		t.Fatalf("got %+v, %v", want, err)
	}
	const klog = "I0301 10:00:00.000001      11 httplog.go:1] \"HTTP\" auditID=\"1\" {a}\nTrace[1]: ---\"Listed\" 1ms\n"
	keys := map[string]*strings.Replacer{
		"as they are":      strings.NewReplacer(),
		"dots":             strings.NewReplacer("authentication.k8s.io", "authentication_k8s_io", "authentication.kubernetes.io", "authentication_kubernetes_io"),
		"all punctuation":  strings.NewReplacer("authentication.k8s.io/stale-", "authentication_k8s_io_stale_", "authentication.k8s.io/legacy-", "authentication_k8s_io_legacy_", "authentication.kubernetes.io/pod-", "authentication_kubernetes_io_pod_"),
		"escaped slashes":  strings.NewReplacer("/", `\/`),
		"renamed sections": strings.NewReplacer(`"annotations"`, `"k8s_annotations"`, `"extra"`, `"Extra"`),
		"flattened":        strings.NewReplacer(`"annotations":{`+staleNote+`}`, `"annotations.`+staleNote[1:]),
		"nested":           strings.NewReplacer(withPod, `"authentication":{"kubernetes":{"io/pod-uid":["u-1"]}}`),
	}
	each := func(format string) func(string) string {
		return func(text string) (out string) {
			for line := range strings.Lines(text) {
				out += fmt.Sprintf(format, line)
			}
			return out
		}
	}
	framings := map[string]func(string) string{
		"lines":              each("%s"),
		"joined":             func(s string) string { return strings.ReplaceAll(s, "\n", "") },
		"joined and ended":   func(s string) string { return strings.ReplaceAll(s, "\n", "") + "\n" },
		"CR":                 func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"joined records":     each(`{"messageType":"CONTROL_MESSAGE"}{"logEvents":[{"message":%q}]}`),
		"all in one string":  func(s string) string { return fmt.Sprintf(`{"log":%q}`, s) },
		"standard output":    each(klog + "%s"),
		"a container's JSON": func(s string) string { return each(`{"log":%q}` + "\n")(klog + s) },
		"joined and zipped":  func(s string) string { return zipped(t, strings.ReplaceAll(s, "\n", "")) },
		"PowerShell": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(s, "\n", "\r\n"))
			return s
		},
	}
	for how, rewrite := range keys {
		for name, frame := range framings {
			if got, err := read(t.Context(), files(t, frame(rewrite.Replace(plain)))...); err != nil || !reflect.DeepEqual(got.Uses, want.Uses) {
				t.Errorf("%s, %s: got %+v, %v", how, name, got.Uses, err)
			}
		}
	}
}

func TestWhatAClientSendsMarksNothing(t *testing.T) {
	body := `"requestObject":{"annotations":{` + staleNote + `},"extra":{` + withPod + `}},"verb"`
	log, err := read(t.Context(), files(t, strings.Replace(line(90, ci, staleWords, withID, ""), `"verb"`, body, 1))...)
	if err != nil || len(log.Uses) != 1 || log.Uses[0].Stale || log.Uses[0].PodUID != "" {
		t.Errorf("got %+v, %v", log.Uses, err)
	}
}

func TestAFileOfAFolderIsReadWholeOrRefused(t *testing.T) {
	stale := line(90, ci, "a", withPod, staleNote)
	bare := strings.TrimSpace(strings.Replace(stale, staleNote, "", 1))
	for name, test := range map[string]struct{ text, want string }{
		"cut short":           {stale[:300], "ends in the middle"},
		"joined, and cut":     {strings.TrimSpace(stale) + stale[:300], "ends in the middle"},
		"base64":              {"eyJraW5kIjoiRXZlbnQifQ==", "ends in the middle"},
		"zipped twice":        {zipped(t, zipped(t, stale+stale)), "audit event"},
		"a mark as a pair":    {strings.Replace(stale, `"annotations":{`+staleNote+`}`, `"tags":[{"key":"authentication.k8s.io/legacy-token","value":"a"}]`, 1), "no audit events"},
		"a mark renamed":      {strings.Replace(stale, "authentication.k8s.io/stale-token", "note", 1), "no audit events"},
		"a mark moved out":    {`{"event":` + bare + `,"labels":{` + staleNote + "}}\n", "line 1 is not an audit event"},
		"the account renamed": {strings.Replace(stale, `"username"`, `"name"`, 1), "no audit events"},
		"a foreign record":    {`{"log":` + bare + `}{"data":"H4sI"}` + "\n", "line 1 is not an audit event"},
		"only newlines":       {strings.Repeat("\n", maxIdleLines+1), "in a row"},
		"zipped newlines":     {zipped(t, strings.Repeat("\n", maxIdleLines+1)), "in a row"},
		"a gzip bomb":         {zipped(t, strings.Repeat(" ", 2*unzippedSlack)), "times its size"},
	} {
		folder := filepath.Dir(files(t, line(1, "admin", "a", "", ""))[0])
		if err := os.WriteFile(filepath.Join(folder, "part-2"), []byte(test.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := read(t.Context(), folder); err == nil || !strings.Contains(err.Error(), "part-2") || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestALineThatWasBeingWrittenIsReadAtTheNextLook(t *testing.T) {
	last := line(6, ci, "a", withID, "")
	paths := files(t, line(5, ci, "a", withID, "")+last[:300])
	var reader Reader
	if _, err := reader.Read(t.Context(), nil, paths); err == nil {
		t.Error("half an event passed for none")
	}
	appendTo(t, paths[0], last[300:])
	if log, err := reader.Read(t.Context(), nil, paths); err != nil || len(log.Uses) != 1 || log.Uses[0].Requests != 2 {
		t.Errorf("got %+v, %v", log.Uses, err)
	}
}
