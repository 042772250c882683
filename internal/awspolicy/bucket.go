package awspolicy

import (
	"slices"
	"strings"
)

// Request is a call to S3, as far as it is known.
type Request struct {
	Action, Resource string
	// anonymous is false for a caller of whom nothing more is known.
	anonymous bool
	// keys has the condition keys that are known, in lower case; "" for those known to be absent.
	keys map[string]string
}

// AnonymousRead is STS fetching an object. Its address is not known.
func AnonymousRead(resource string) Request {
	r := Request{Action: "s3:GetObject", Resource: resource, anonymous: true, keys: map[string]string{
		"aws:securetransport": "true", "s3:tlsversion": "1.2", "aws:principalaccount": "anonymous", "aws:principaltype": "Anonymous",
	}}
	for _, key := range []string{
		"aws:principalarn", "aws:principalorgid", "aws:principalorgpaths", "aws:sourcevpc", "aws:sourcevpce", "aws:sourcearn",
		"aws:sourceaccount", "aws:referer", "s3:x-amz-acl", "s3:x-amz-server-side-encryption",
	} {
		r.keys[key] = ""
	}
	return r
}

// Write is kOps putting an object with the canned ACL, which may be empty. It
// leaves encryption to the bucket's default.
func Write(resource, acl string) Request {
	return Request{Action: "s3:PutObject", Resource: resource, keys: map[string]string{
		"aws:securetransport": "true", "s3:x-amz-acl": acl, "s3:x-amz-server-side-encryption": "",
	}}
}

// Find reports whether a statement with the effect applies to the request, and which.
func (p Policy) Find(effect string, r Request) (found Statement, result Answer) {
	for _, s := range p.Statements {
		if applies := s.applies(r); s.Effect == effect && applies > result {
			found, result = s, applies
		}
	}
	return found, result
}

func (s Statement) applies(r Request) Answer {
	match := func(pattern string) bool { return like(pattern, r.Resource) }
	onResource := slices.ContainsFunc(s.Resource, match) || s.NotResource != nil && !slices.ContainsFunc(s.NotResource, match)
	if !onResource || !s.covers(r.Action) {
		return No
	}
	result := Maybe
	if r.anonymous || s.Principal.everyone() {
		result = answer(s.Principal.everyone() || s.NotPrincipal != nil && !s.NotPrincipal.everyone())
	}
	for name, keys := range s.Condition {
		o := parseOperator(name)
		for key, values := range keys {
			switch actual, known := r.keys[strings.ToLower(key)]; {
			case !known:
				result = min(result, Maybe)
			case actual == "":
				result = min(result, answer(o.absent(values)))
			default:
				result = min(result, o.present(values, actual))
			}
		}
	}
	return result
}

// OpenBesides returns a statement that gives strangers more than the reading of
// objects whose keys end in one of the suffixes. One that is tied to certain
// accounts or networks is a Maybe.
func (p Policy) OpenBesides(suffixes ...string) (found Statement, result Answer) {
	other := func(resource string) bool {
		return !slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(resource, "/"+suffix) })
	}
	for _, s := range p.Statements {
		if s.Effect != Allow || !s.Principal.everyone() && s.NotPrincipal == nil ||
			slices.Equal(s.Action, Values{"s3:GetObject"}) && s.NotResource == nil && !slices.ContainsFunc(s.Resource, other) {
			continue
		}
		open := Yes
		for name, keys := range s.Condition {
			for key, values := range keys {
				key = strings.ToLower(key)
				if (strings.HasPrefix(key, "aws:source") || strings.HasPrefix(key, "aws:principal")) && !parseOperator(name).absent(values) {
					open = Maybe
				}
			}
		}
		if open > result {
			found, result = s, open
		}
	}
	return found, result
}
