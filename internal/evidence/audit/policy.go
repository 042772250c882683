package audit

import (
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/evidence/claims"
)

// Policy is an audit policy, as far as it says what is left out of a log.
type Policy struct {
	Kind       string   `json:"kind"`
	OmitStages []string `json:"omitStages"`
	Rules      []rule   `json:"rules"`
}

type rule struct {
	Level      string   `json:"level"`
	Users      []string `json:"users"`
	UserGroups []string `json:"userGroups"`
	Verbs      []string `json:"verbs"`
	Resources  []struct {
		Group         string   `json:"group"`
		Resources     []string `json:"resources"`
		ResourceNames []string `json:"resourceNames"`
	} `json:"resources"`
	Namespaces      []string `json:"namespaces"`
	NonResourceURLs []string `json:"nonResourceURLs"`
	OmitStages      []string `json:"omitStages"`
}

// ParsePolicy reads the file that --audit-policy-file names.
func ParsePolicy(text string) (*Policy, error) {
	p := &Policy{}
	if err := yaml.Unmarshal([]byte(text), p); err != nil {
		return nil, err
	}
	if p.Kind != "Policy" {
		return nil, errors.New("it is not an audit Policy")
	}
	return p, nil
}

// Shortfall returns "" if logs under the policy can clear pods, and else the cause, as a clause.
func (p *Policy) Shortfall() string {
	if !p.LogsAccount("any/any") {
		return "the audit policy leaves out requests of service accounts"
	}
	return ""
}

// LogsAccount reports whether every request of the account NAMESPACE/NAME is
// logged, and each watch both as it starts and as it ends.
func (p *Policy) LogsAccount(account string) bool {
	namespace, name, _ := strings.Cut(account, "/")
	groups := []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace}
	return p.logs(func(r rule) (some, all bool) {
		some = (len(r.Users) == 0 || slices.Contains(r.Users, claims.UserPrefix+namespace+":"+name)) && hasAny(r.UserGroups, groups...)
		return some, len(r.Verbs)+len(r.Resources)+len(r.Namespaces)+len(r.NonResourceURLs) == 0
	})
}

// LogsRenewals reports whether every token that a kubelet asks for is logged.
func (p *Policy) LogsRenewals() bool {
	return p.logs(func(r rule) (some, all bool) {
		isNode := func(user string) bool { return strings.HasPrefix(user, "system:node:") }
		some = (len(r.Users) == 0 || slices.ContainsFunc(r.Users, isNode)) && hasAny(r.UserGroups, "system:authenticated", "system:nodes") &&
			hasAny(r.Verbs, "create") && len(r.NonResourceURLs) == 0
		someTokens, allTokens := len(r.Resources) == 0, len(r.Resources) == 0
		for _, group := range r.Resources {
			if (group.Group == "" || group.Group == "*") && hasAny(group.Resources, "*", "*/token", "serviceaccounts/*", "serviceaccounts/token") {
				someTokens, allTokens = true, allTokens || len(group.ResourceNames) == 0
			}
		}
		return some && someTokens, allTokens && len(r.Users)+len(r.Namespaces) == 0
	})
}

// logs follows the rules, of which the first that matches a request decides.
// matches says whether a rule matches some of the requests in question, and then whether it matches all.
func (p *Policy) logs(matches func(rule) (some, all bool)) bool {
	if p == nil {
		return false
	}
	for _, r := range p.Rules {
		some, all := matches(r)
		omitted := slices.Concat(p.OmitStages, r.OmitStages)
		switch {
		case !some:
		case r.Level == "None" || slices.Contains(omitted, stageStarted) || slices.Contains(omitted, stageComplete):
			return false
		case all:
			return true
		}
	}
	return false
}

// hasAny matches as a policy's lists do: an empty one matches everything.
func hasAny(list []string, wanted ...string) bool {
	return len(list) == 0 || slices.ContainsFunc(wanted, func(w string) bool { return slices.Contains(list, w) })
}
