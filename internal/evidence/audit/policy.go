package audit

import (
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/evidence/claims"
)

// Policy is an audit policy, as far as it says what is left out of a log. Nil is one that is not known.
type Policy struct {
	Kind       string   `json:"kind"`
	OmitStages []string `json:"omitStages"`
	Rules      []rule   `json:"rules"`
}

type rule struct {
	Level           string      `json:"level"`
	Users           []string    `json:"users"`
	UserGroups      []string    `json:"userGroups"`
	Verbs           []string    `json:"verbs"`
	Resources       []resources `json:"resources"`
	Namespaces      []string    `json:"namespaces"`
	NonResourceURLs []string    `json:"nonResourceURLs"`
	OmitStages      []string    `json:"omitStages"`
}

type resources struct {
	Group         string   `json:"group"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames"`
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

// Extent is how many of an account's requests are logged.
type Extent int

// The extents, from least to most.
const (
	// Some: so much is left out, or may be, that silence means nothing.
	Some Extent = iota
	// Most: all but a few paths or resources, such as /healthz and events.
	Most
	// All: every request, and each watch both as it starts and as it ends.
	All
)

// Shortfall returns "" if logs under the policy can clear pods, and else the cause, as a clause.
// It goes by an account that no rule names.
func (p *Policy) Shortfall() string {
	_, cause := p.extent("*/*")
	return cause
}

// Extent returns how many requests of the account NAMESPACE/NAME are logged.
func (p *Policy) Extent(account string) Extent {
	extent, _ := p.extent(account)
	return extent
}

// extent follows the rules, of which the first that matches a request decides.
func (p *Policy) extent(account string) (Extent, string) {
	if p == nil {
		return Some, "the audit policy is not known"
	}
	namespace, name, _ := strings.Cut(account, "/")
	extent := All
	for _, r := range p.Rules {
		if !hasAny(r.Users, claims.UserPrefix+namespace+":"+name) ||
			!hasAny(r.UserGroups, "system:authenticated", "system:serviceaccounts", "system:serviceaccounts:"+namespace) {
			continue
		}
		omitted := p.omits(r, stageComplete) || p.omits(r, stageStarted) && hasAny(r.Verbs, "watch")
		switch {
		case r.Level != "None" && !omitted:
			if len(r.Verbs)+len(r.Resources)+len(r.Namespaces)+len(r.NonResourceURLs) == 0 {
				return extent, ""
			}
		case r.narrow():
			extent = Most
		case r.Level != "None":
			return Some, "the audit policy omits the stage " + stageStarted + " or " + stageComplete + ", so it hides open watches"
		case len(r.Verbs) > 0:
			return Some, "the audit policy leaves out service accounts' requests to " + printable(strings.Join(r.Verbs, ", "))
		case len(r.Namespaces) > 0:
			return Some, "the audit policy leaves out whole namespaces"
		default:
			return Some, "the audit policy leaves out most requests of service accounts"
		}
	}
	return Some, "the audit policy has no rule for all the other requests of service accounts"
}

func (p *Policy) omits(r rule, stage string) bool {
	return slices.Contains(p.OmitStages, stage) || slices.Contains(r.OmitStages, stage)
}

// narrow reports whether a rule is only about paths that are no resources, or about resources that it names.
func (r rule) narrow() bool {
	wide := func(g resources) bool {
		return g.Group == "*" || g.Group == "" && hasAny(g.Resources, "*")
	}
	return len(r.NonResourceURLs) > 0 || len(r.Resources) > 0 && !slices.ContainsFunc(r.Resources, wide)
}

// LogsRenewals reports whether every token that a kubelet asks for is logged.
func (p *Policy) LogsRenewals() bool {
	isNode := func(user string) bool { return strings.HasPrefix(user, "system:node:") }
	return p.logs(func(r rule) (some, all bool) {
		some, all = r.creates("", "*", "*/token", "serviceaccounts/*", "serviceaccounts/token")
		byNodes := (len(r.Users) == 0 || slices.ContainsFunc(r.Users, isNode)) && hasAny(r.UserGroups, "system:authenticated", "system:nodes")
		return some && byNodes, all && len(r.Users) == 0
	})
}

// LogsReviews reports whether every TokenReview is logged.
func (p *Policy) LogsReviews() bool {
	return p.logs(func(r rule) (some, all bool) {
		some, all = r.creates("authentication.k8s.io", "*", "tokenreviews")
		return some, all && len(r.Users) == 0 && hasAny(r.UserGroups, "system:authenticated")
	})
}

// LogsDiscovery reports whether requests for the discovery document and the keys are logged, but for those of named users.
func (p *Policy) LogsDiscovery() bool {
	logged := func(path string) bool {
		matches := func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return pattern == path || wild && strings.HasPrefix(path, prefix)
		}
		return p.logs(func(r rule) (some, all bool) {
			return len(r.Users)+len(r.Resources)+len(r.Namespaces) == 0 && hasAny(r.Verbs, "get") &&
				hasAny(r.UserGroups, "system:authenticated", "system:unauthenticated", "system:serviceaccounts") &&
				(len(r.NonResourceURLs) == 0 || slices.ContainsFunc(r.NonResourceURLs, matches)), len(r.UserGroups) == 0
		})
	}
	return logged(documentPath) && logged(keysPath)
}

// creates says whether a rule matches some requests to create a resource, which goes by any of the names, and whether all.
func (r rule) creates(group string, names ...string) (some, all bool) {
	some, all = len(r.Resources) == 0, len(r.Resources) == 0
	for _, g := range r.Resources {
		if (g.Group == group || g.Group == "*") && hasAny(g.Resources, names...) {
			some, all = true, all || len(g.ResourceNames) == 0
		}
	}
	return some && hasAny(r.Verbs, "create") && len(r.NonResourceURLs) == 0, all && len(r.Namespaces) == 0
}

// logs reports whether some kind of request is always logged.
// matches says whether a rule matches some of those requests, and then whether it matches all.
func (p *Policy) logs(matches func(rule) (some, all bool)) bool {
	if p == nil {
		return false
	}
	for _, r := range p.Rules {
		switch some, all := matches(r); {
		case !some:
		case r.Level == "None" || p.omits(r, stageComplete):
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
