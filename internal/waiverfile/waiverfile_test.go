package waiverfile

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"issuer-migrate/pkg/issuer"
)

const usual = "waivers:\n- check: holders.pods\n  subject: shop/*\n  stage: drop\n  reason: >\n    They never call\n    the API.\n"

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := []issuer.Waiver{{ID: "holders.pods", Subject: "shop/*", Stage: issuer.Drop, Reason: "They never call the API."}}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(usual)
	for _, text := range []string{usual, "\uFEFF" + usual, utf16, strings.ReplaceAll(usual, "\n", "\r\n"), "---\n# none\n---\n" + usual, strings.Replace(usual, ">", "|", 1)} {
		if got, err := parse([]byte(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "# none yet\n", "waivers: []\n"} {
		if got, err := parse([]byte(text)); err != nil || len(got) > 0 {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

func TestAMistakeWaivesNothing(t *testing.T) {
	with := func(old, text string) string { return strings.Replace(usual, old, text, 1) }
	for text, want := range map[string]string{
		with("subject:", "subjects:"):                            "line 3: field subjects not found",
		with("shop/*", ""):                                       "line 3: the subject is one name",
		with("shop/*", "[shop/a, shop/b]"):                       "line 3: the subject is one name",
		with("shop/*", "shop/["):                                 "is not a pattern",
		with("  stage: drop\n", ""):                              "has no stage",
		with("drop", "last"):                                     "is not a stage",
		usual[:strings.Index(usual, "  reason")]:                 "waiver 1: holders.pods=shop/* has no reason",
		with("They", strings.Repeat("x", 300)):                   "the limit is 300",
		with("holders.pods", "step.unsafe"):                      "can't be waived",
		with("holders.pods", "drop.retry"):                       "can't be waived in a file",
		"holders.pods=shop/*\n":                                  "Write a list under",
		strings.Repeat(usual+"---\n", 201):                       "the limit is 200",
		"{" + strings.Repeat("a,", 1000) + "}":                   "more than 10 keys",
		with("subject:", `"\e[2J":`):                             `field \x1b[2J not found`,
		with("shop/*", `"shop/a\nb"`):                            "the subject is one name",
		with(">\n    They never call\n    the API.", `"a\e[2J"`): `control character '\x1b'`,
		strings.Repeat("#", maxSize+1):                           "larger than 256 KiB",
	} {
		if got, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: %+v, %v; want %q", text, got, err, want)
		}
	}
}

func TestAReasonIsOneLineOfText(t *testing.T) {
	for reason, good := range map[string]bool{"OPS-1: müde, 遅い": true, "a\nb": false, "a\rb": false, "a\u009b2J": false, "a\u2028b": false, "a\u202eb": false} {
		if err := CheckReason(reason); (err == nil) != good {
			t.Errorf("%q: %v", reason, err)
		}
	}
}
