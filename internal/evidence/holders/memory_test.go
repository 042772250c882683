package holders

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

func TestACallerIsRememberedUntilItIsAccountedFor(t *testing.T) {
	old := audit.Use{Account: "ci/deploy", ID: "old", Agent: "kubectl", First: at(-time.Hour), Last: at(-time.Hour)}
	fresh := audit.Use{Account: "ci/deploy", ID: "new", Agent: "kubectl", Issuer: newIssuer, First: at(3 * day), Last: at(3 * day)}
	first := newScene()
	first.logged(-time.Minute, old)
	first.SwitchTime = time.Time{}
	first.secret(at(-day), token(oldIssuer, 5*day))
	first.Objects[0].Tokens[0].ID, first.Objects[0].Tokens[0].Account = "old", old.Account
	seen := Judge(first.Question, first.Facts).Seen

	for name, test := range map[string]struct {
		change     func(*scene)
		want       issuer.Result
		remembered int
	}{
		"the logs have lost it":  {func(s *scene) { s.logged(3 * day) }, fails, 1},
		"there are no logs left": {func(s *scene) { s.AuditLogs = false }, fails, 1},
		"it has a new token":     {func(s *scene) { s.logged(3*day, fresh) }, pass, 0},
		"its token has expired":  {func(s *scene) { s.logged(6 * day) }, pass, 0},
		"in a rollback":          {func(s *scene) { s.logged(3 * day); s.Outgoing = newIssuer }, pass, 1},
	} {
		s := newScene()
		test.change(s)
		s.Pods, s.Seen = nil, seen
		answer := Judge(s.Question, s.Facts)
		waived := answer.Checks.Waive([]issuer.Waiver{{ID: checkOutside, Subject: old.Account}})
		if worst(answer.Checks) != test.want || len(answer.Seen.Callers) != test.remembered || !waived.Open() {
			t.Errorf("%s: got %+v and %+v", name, answer.Checks, answer.Seen)
		}
	}
}

func TestAPodThatKeptItsTokenIsRemembered(t *testing.T) {
	s := newScene()
	s.logged(50*time.Minute, used("old", 50*time.Minute))
	seen := Judge(s.Question, s.Facts).Seen
	s.logged(day)
	s.Seen = seen
	wantShut(t, s)
	s.Pods = nil
	if answer := Judge(s.Question, s.Facts); !answer.Checks.Open() || len(answer.Seen.Callers) > 0 {
		t.Errorf("with the pod gone: %+v", answer)
	}
}

func TestCallersThatDoNotFitTheRecordBlock(t *testing.T) {
	s := newScene()
	s.logged(day)
	for i := range 2000 {
		s.Audit.Uses = append(s.Audit.Uses, audit.Use{Account: "ci/deploy", ID: "old", Agent: fmt.Sprint(i, strings.Repeat("<", 300)), Issuer: oldIssuer, Last: s.Now})
	}
	s.Seen = Judge(s.Question, s.Facts).Seen
	if text, _ := json.Marshal(s.Seen); len(text) > 200_000 || s.Seen.Omitted+len(s.Seen.Callers) != 2000 {
		t.Errorf("%d bytes for %d callers, and %d omitted", len(text), len(s.Seen.Callers), s.Seen.Omitted)
	}
	s.Audit.Uses, s.Seen.Callers = nil, nil
	wantShut(t, s)
}
