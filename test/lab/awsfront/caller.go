package awsfront

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// Caller is an IAM user.
type Caller struct {
	// Account defaults to the constant Account.
	Account string
	// Policy is all that the user may do. Without one, the user is an administrator.
	Policy string
}

// principal is who makes a call.
type principal struct {
	// account is empty for a stranger and for a service.
	account string
	// name is an ARN, a service's name or "anonymous".
	name   string
	admin  bool
	policy policy
	// role is set for a session, and gives it its policy at each call.
	role *sessionRole
	// source is the ARN of the resource for which a service acts.
	source string
}

var anonymous = principal{name: "anonymous"}

// AddCaller makes a user, and returns its access key. It panics if the policy is malformed.
func (f *Front) AddCaller(c Caller) (accessKey string) {
	p := principal{account: cmp.Or(c.Account, Account), admin: c.Policy == ""}
	p.name = "arn:aws:iam::" + p.account + ":user/caller"
	if !p.admin {
		var err error
		if p.policy, err = parsePolicy([]byte(c.Policy)); err != nil {
			panic(fmt.Sprintf("awsfront: the caller's policy: %v", err))
		}
	}
	return f.addPrincipal(p)
}

func (f *Front) addPrincipal(p principal) (accessKey string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	accessKey = fmt.Sprint("AKIAFRONT", len(f.principals))
	f.principals[accessKey] = p
	return accessKey
}

// identify returns the holder of an access key. One that the Front did not hand out is the administrator of Account.
func (f *Front) identify(accessKey, region string) principal {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p, ok := f.principals[accessKey]; ok {
		return p
	}
	return principal{account: Account, name: "arn:" + partitionOf(region) + ":iam::" + Account + ":user/lab", admin: true}
}

// asks describes a request of the principal. keys are further condition keys, in lower case.
func (p principal) asks(action, resource string, keys map[string]string) access {
	a := access{principals: []string{p.name}, action: action, resource: resource, context: map[string]string{
		"aws:securetransport": "true", "s3:tlsversion": "1.3", "aws:principalisawsservice": fmt.Sprint(p.source != ""),
	}}
	maps.Copy(a.context, keys)
	if p.source != "" {
		a.context["aws:sourcearn"], a.context["aws:sourceaccount"] = p.source, strings.Split(p.source, ":")[4]
		return a
	}
	a.context["aws:sourceip"], a.context["aws:principalaccount"] = "203.0.113.7", cmp.Or(p.account, "anonymous")
	if p.account != "" {
		a.principals = append(a.principals, p.account, "arn:"+strings.Split(p.name, ":")[1]+":iam::"+p.account+":root")
		a.context["aws:principalarn"] = p.name
	}
	if p.account == Account {
		a.context["aws:principalorgid"] = "o-lab"
	}
	return a
}

// may reports whether the principal's own policy allows the request.
func (p principal) may(a access) bool {
	return p.admin || p.policy.has("Allow", a) && !p.policy.has("Deny", a)
}

// allowed is IAM's decision on a resource that has a policy of its own. Within an account either policy is
// enough, unless the resource's names only the account. Across accounts both must allow.
func (p principal) allowed(a access, owner string, resource policy) bool {
	switch {
	case p.account == "":
		return resource.has("Allow", a)
	case p.account != owner:
		return p.may(a) && resource.has("Allow", a)
	}
	byName := a
	byName.principals = []string{p.name}
	return p.may(a) || resource.has("Allow", byName) && !p.policy.has("Deny", a)
}

// require refuses a call unless the caller's own policy allows each action on the resource.
func (c *call) require(resource string, actions ...string) *apiError {
	for _, action := range actions {
		if !c.caller.may(c.caller.asks(action, resource, nil)) {
			return c.refuse(action, resource)
		}
	}
	return nil
}

func (c *call) refuse(action, resource string) *apiError {
	if c.caller.account == "" {
		return denied("Access Denied")
	}
	return denied(fmt.Sprintf("User: %s is not authorized to perform: %s on resource: %s", c.caller.name, action, resource))
}

// organizationDenies applies Settings.ResourceControlPolicy to a request for a resource of the owner.
func (s Settings) organizationDenies(owner string, a access) *apiError {
	if s.ResourceControlPolicy == "" || owner != Account {
		return nil
	}
	p, err := parsePolicy([]byte(s.ResourceControlPolicy))
	if err != nil {
		return internalError(fmt.Errorf("ResourceControlPolicy: %w", err))
	}
	if p.has("Deny", a) {
		return denied("Not authorized to perform " + a.action + " with an explicit deny in a resource control policy")
	}
	return nil
}

func partitionOf(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov"
	case strings.HasPrefix(region, "eusc-"):
		return "aws-eusc"
	}
	return "aws"
}

// accountHeader tells moto which account a call is for.
const accountHeader = "X-Moto-Account-Id"

// inAccount sends the Front's own calls to an account in moto.
type inAccount struct {
	*http.Client
	account string
}

func (c inAccount) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set(accountHeader, c.account)
	return c.Client.Do(r)
}
