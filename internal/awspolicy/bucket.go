package awspolicy

import (
	"slices"
	"strings"
)

// Request is a call to S3, as far as it is known.
type Request struct {
	Action, Resource string
	// unnamed is true for a caller whom no statement names by account, and false for one of whom nothing is known.
	unnamed bool
	service string
	// keys has the condition keys that are known, in lower case; "" for those known to be absent.
	keys map[string]string
}

// CloudFront is the service principal as which a distribution reads a bucket.
const CloudFront = "cloudfront.amazonaws.com"

// fromOutside is a request over the internet without credentials. Its address is not known.
func fromOutside(action, resource string) Request {
	return Request{Action: action, Resource: resource, unnamed: true, keys: map[string]string{
		"aws:securetransport": "true", "s3:tlsversion": "1.2", "aws:principalaccount": "anonymous", "aws:principaltype": "Anonymous",
		"aws:principalarn": "", "aws:principalorgid": "", "aws:principalorgpaths": "", "aws:sourcevpc": "", "aws:sourcevpce": "",
		"aws:sourcearn": "", "aws:sourceaccount": "", "s3:dataaccesspointaccount": "", "s3:dataaccesspointarn": "",
	}}
}

// AnonymousRead is STS fetching an object.
func AnonymousRead(resource string) Request {
	r := fromOutside("s3:GetObject", resource)
	for _, key := range []string{"aws:referer", "s3:x-amz-acl", "s3:x-amz-server-side-encryption"} {
		r.keys[key] = ""
	}
	return r
}

// CloudFrontRead is a distribution fetching an object, with origin access control.
func CloudFrontRead(resource, distributionARN string) Request {
	r := AnonymousRead(resource)
	r.service = CloudFront
	delete(r.keys, "aws:principalaccount")
	delete(r.keys, "aws:principaltype")
	r.keys["aws:sourcearn"], r.keys["aws:sourceaccount"] = distributionARN, accountOf(distributionARN)
	r.keys["aws:principalisawsservice"], r.keys["aws:principalservicename"] = "true", CloudFront
	return r
}

// Write is kOps putting an object with the canned ACL, which may be empty. It
// leaves encryption to the bucket's default, so it has a KMS key only if that is one.
func Write(resource, acl string, kmsByDefault bool) Request {
	r := Request{Action: "s3:PutObject", Resource: resource, keys: map[string]string{
		"aws:securetransport": "true", "s3:x-amz-acl": acl, "s3:x-amz-server-side-encryption": "",
	}}
	if !kmsByDefault {
		r.keys["s3:x-amz-server-side-encryption-aws-kms-key-id"] = ""
	}
	return r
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
	if r.unnamed || s.Principal.everyone() {
		includes := func(p Principal) bool { return p.everyone() || slices.Contains(p["Service"], r.service) }
		result = answer(includes(s.Principal) || s.NotPrincipal != nil && !includes(s.NotPrincipal))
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
		if tied, _ := s.ties(nil); tied {
			open = Maybe
		}
		if open > result {
			found, result = s, open
		}
	}
	return found, result
}
