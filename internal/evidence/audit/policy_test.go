package audit

import (
	"strings"
	"testing"
)

func TestWhatAPolicyLogs(t *testing.T) {
	const everything = "- {level: Metadata}\n"
	type logs struct {
		extent                       Extent
		renewals, reviews, discovery bool
	}
	for rules, want := range map[string]logs{
		everything: {All, true, true, true},
		"- {level: None, users: [system:kube-proxy]}\n" + everything:                    {All, true, false, true},
		"- {level: None, userGroups: [system:nodes], verbs: [get]}\n" + everything:      {All, true, true, true},
		"- {level: None, userGroups: [system:nodes]}\n" + everything:                    {All, false, false, true},
		"- {level: None, userGroups: ['system:serviceaccounts:other']}\n" + everything:  {All, true, false, true},
		"- {level: None, users: ['" + ci + "'], verbs: [get]}\n" + everything:           {Some, true, true, true},
		"- {level: None, verbs: [watch]}\n" + everything:                                {Some, true, true, true},
		"- {level: None, namespaces: [dev]}\n" + everything:                             {Some, false, false, true},
		"- {level: None, nonResourceURLs: [/version, '/healthz*']}\n" + everything:      {Most, true, true, true},
		"- {level: None, nonResourceURLs: ['/openid/*']}\n" + everything:                {Most, true, true, false},
		"- {level: None, resources: [{group: '', resources: [events]}]}\n" + everything: {Most, true, true, true},
		"- {level: None, resources: [{group: metrics.k8s.io}]}\n" + everything:          {Most, true, true, true},
		"- {level: None, resources: [{group: ''}]}\n" + everything:                      {Some, false, true, true},
		"- {level: Metadata, verbs: [create]}\n":                                        {Some, true, true, false},
		"- {level: Metadata, namespaces: [ci]}\n":                                       {Some, false, false, false},
		"- {level: Metadata, omitStages: [ResponseStarted]}\n":                          {Some, true, true, true},
		"- {level: Metadata, userGroups: [system:serviceaccounts]}\n- {level: None}\n":  {All, false, false, false},
		strings.SplitN(TemporaryPolicy, "rules:\n", 2)[1]:                               {All, true, true, true},
	} {
		p, err := ParsePolicy("kind: Policy\nrules:\n" + rules)
		if got := (logs{p.Extent("ci/deploy"), p.LogsRenewals(), p.LogsReviews(), p.LogsDiscovery()}); err != nil || got != want {
			t.Errorf("%s: got %v, %v; want %v", rules, got, err, want)
		}
		if general := !strings.Contains(rules, ci); general && (p.Shortfall() == "") != (want.extent != Some) {
			t.Errorf("%s: the shortfall is %q", rules, p.Shortfall())
		}
	}
	if p, err := ParsePolicy("kind: Pod"); err == nil || p.Extent("ci/deploy") != Some || p.Shortfall() == "" {
		t.Error("what is no policy logs something")
	}
}
