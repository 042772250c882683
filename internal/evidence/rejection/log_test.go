package rejection

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

func TestMatch(t *testing.T) {
	for line, want := range map[string]bool{
		`E0101 reflector.go:138] Failed to watch *v1.Node: failed to list *v1.Node: Unauthorized`: true,
		"Unauthorized\r": true,
		`"Unhandled Error" err="failed to list *v1.Pod: Unauthorized" logger="UnhandledError"`:        true,
		`{"level":"error","error":"Unauthorized","msg":"lease"}`:                                      true,
		`{"log":"err=\"Unauthorized\""}`:                                                              true,
		`Connection to the datastore failed error=connection is unauthorized: Unauthorized`:           true,
		`Failed to list error=connection is unauthorized: Unauthorized ListRoot="/calico"`:            true,
		`couldn't get the API group list: the server has asked for the client to provide credentials`: true,
		`HTTP status code 401, Unauthorized for GET https://100.64.0.1:443/api`:                       true,
		`error=connection is unauthorized: nodes is forbidden: User "x" cannot list`:                  false,
		`Unauthorized to query kubeadm configmap, assuming not on kubeadm`:                            false,
		`api error UnauthorizedOperation: You are not authorized`:                                     false,
		`code=UnauthorizedOperation`:                                                                  false,
		`reason=NotUnauthorized`:                                                                      false,
		``:                                                                                            false,
	} {
		if got := Match([]byte(line)); got != want {
			t.Errorf("Match(%q) = %t", line, got)
		}
	}
}

// logOf has a line a second: a rejection for each x, another line for each dot, none for a space.
func logOf(t *testing.T, seconds string) (log Log, now time.Time) {
	t.Helper()
	var text strings.Builder
	text.WriteString("a line without a timestamp: Unauthorized\n")
	for i, mark := range seconds {
		if line, ok := map[rune]string{'x': "Unauthorized", '.': "fine"}[mark]; ok {
			fmt.Fprintln(&text, time.Unix(int64(i), 0).UTC().Format(time.RFC3339Nano), line)
		}
	}
	log, err := Read(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	return log, time.Unix(int64(len(seconds)), 0)
}

func TestLog(t *testing.T) {
	pause := strings.Repeat(" ", 30)
	for seconds, want := range map[string]struct{ ongoing, dominant, atEnd bool }{
		"":                                      {},
		"....":                                  {},
		"..xx":                                  {false, true, true},
		"......xxx":                             {true, true, true},
		"x.x.x.x.":                              {true, true, true},
		"x...x...x...":                          {true, false, true},
		"xxxxxx" + pause:                        {false, true, true},
		"x" + pause + "x" + pause + "x" + pause: {true, true, true},
		"xxx" + strings.Repeat(".", 60):         {},
	} {
		log, now := logOf(t, seconds)
		if log.Ongoing(now) != want.ongoing || log.Dominant() != want.dominant || log.AtEnd() != want.atEnd || log.Since(time.Time{}) != strings.Count(seconds, "x") {
			t.Errorf("%q: got %t %t %t, want %+v", seconds, log.Ongoing(now), log.Dominant(), log.AtEnd(), want)
		}
	}
}

func TestLimitIsRarelyExceededByChance(t *testing.T) {
	for expected := 0.001; expected < 1e4; expected *= 1.01 {
		within := 0.0
		for k := 0.0; k <= Limit(expected); k++ {
			logFactorial, _ := math.Lgamma(k + 1)
			within += math.Exp(k*math.Log(expected) - expected - logFactorial)
		}
		if 1-within > 1e-4 {
			t.Errorf("where %g are expected, chance exceeds the limit %g of the time", expected, 1-within)
		}
	}
}
