package awspolicy

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Reach is how far a permission extends.
type Reach int

// The reaches, from the narrowest.
const (
	// OwnAccounts is nobody outside the given accounts.
	OwnAccounts Reach = iota
	// Others is certain other accounts, services or networks.
	Others
	// PerhapsAnybody is anybody whom a denial, of which the policy alone doesn't tell, lets pass.
	PerhapsAnybody
	// Anybody is anybody at all.
	Anybody
)

// Writers returns how far a bucket's policy hands out the power to replace or delete
// the objects, or to gain that power, and the statement that goes furthest.
func (p Policy) Writers(own []string, bucketARN string, objectARNs ...string) (found Statement, reach Reach) {
	var requests []Request
	for _, action := range []string{"s3:PutBucketPolicy", "s3:PutBucketAcl"} {
		requests = append(requests, fromOutside(action, bucketARN))
	}
	for _, object := range objectARNs {
		for _, action := range []string{"s3:PutObject", "s3:ReplicateObject", "s3:DeleteObject"} {
			requests = append(requests, fromOutside(action, object))
		}
	}
	for _, r := range requests {
		for _, s := range p.Statements {
			if s.Effect != Allow || !s.covers(r.Action) || !s.mayInclude(r.Resource) {
				continue
			}
			far := s.reach(own)
			if far == Anybody {
				far = map[Answer]Reach{Yes: Others, Maybe: PerhapsAnybody, No: Anybody}[p.deniesStrangers(r)]
			}
			if far > reach {
				found, reach = s, far
			}
		}
	}
	return found, reach
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// mayInclude takes a policy variable to match anything: a stranger chooses their own user name and tags.
func (s Statement) mayInclude(resource string) bool {
	if s.NotResource != nil {
		return !slices.ContainsFunc(s.NotResource, func(pattern string) bool { return like(pattern, resource) })
	}
	return slices.ContainsFunc(s.Resource, func(pattern string) bool { return like(variable.ReplaceAllString(pattern, "*"), resource) })
}

// deniesStrangers reports whether the request is denied both without credentials and with those of any account.
func (p Policy) deniesStrangers(anonymous Request) Answer {
	signed := fromOutside(anonymous.Action, anonymous.Resource)
	signed.keys["aws:principalaccount"], signed.keys["aws:principalarn"] = "000000000000", "arn:aws:iam::000000000000:user/stranger"
	signed.keys["aws:principalorgid"], signed.keys["aws:principaltype"] = "o-stranger", "User"
	_, without := p.Find(Deny, anonymous)
	_, with := p.Find(Deny, signed)
	return min(without, with)
}

func (s Statement) reach(own []string) Reach {
	tied, toOwn := s.ties(own)
	switch {
	case toOwn:
		return OwnAccounts
	case !tied && (s.Principal.everyone() || s.NotPrincipal != nil):
		return Anybody
	case len(s.Principal) == 1 && len(s.Principal["AWS"]) > 0 && allIn(own, s.Principal["AWS"]):
		return OwnAccounts
	}
	return Others
}

// The condition keys whose values a stranger can't choose. Those of the first list name an account.
var (
	accountKeys = []string{
		"aws:principalaccount", "aws:principalarn", "aws:sourceaccount", "aws:sourceowner", "aws:sourcearn",
		"s3:dataaccesspointaccount", "s3:dataaccesspointarn",
	}
	otherFixedKeys = []string{"aws:principalorgid", "aws:principalorgpaths", "aws:sourceorgid", "aws:sourcevpc", "aws:sourcevpce", "aws:sourceip", "aws:userid"}
)

// ties reports whether a condition limits the statement to fixed accounts, networks or
// access points, and whether one limits it to the own accounts.
func (s Statement) ties(own []string) (tied, toOwn bool) {
	for name, keys := range s.Condition {
		o := parseOperator(name)
		for key, values := range keys {
			key = strings.ToLower(key)
			namesAccount := slices.Contains(accountKeys, key)
			if o.negated || o.base == "Null" || o.absent(values) || !namesAccount && !slices.Contains(otherFixedKeys, key) || slices.ContainsFunc(values, isOpen) {
				continue
			}
			tied, toOwn = true, toOwn || namesAccount && allIn(own, values)
		}
	}
	return tied, toOwn
}

// isOpen reports whether a condition's value leaves open whose request it is. S3 draws the line for networks at /8 and /32.
func isOpen(value string) bool {
	if network, err := netip.ParsePrefix(value); err == nil {
		return network.Bits() < network.Addr().BitLen()/4
	}
	owner := accountOf(value)
	if i := strings.IndexAny(value, "/:"); owner == value && i > 0 { // an organization's path, or a role's ID and session
		owner = value[:i]
	}
	if owner == "" { // the ARN of a bucket
		owner = value
	}
	return strings.ContainsAny(owner, "*?$") || owner == "arn"
}

// accountOf returns the account of an ARN. Anything else is returned as it is.
func accountOf(name string) string {
	if fields := strings.SplitN(name, ":", 6); len(fields) == 6 && fields[0] == "arn" {
		return fields[4]
	}
	return name
}

func allIn(accounts []string, names Values) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(accounts, accountOf(name)) })
}
