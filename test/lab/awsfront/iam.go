package awsfront

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
)

const maxTrustPolicy = 2048

// deletedPrincipal is how IAM shows a user or role that is gone.
var deletedPrincipal = regexp.MustCompile(`"A(ROA|IDA)[A-Z0-9]{17}"`)

// entity is what STS needs of a provider or a role.
type entity struct {
	exists    bool
	arn, id   string // of a role
	audiences []string
	trust     policy
}

// staleEntry is an entity as it was before a change that has not spread yet.
type staleEntry struct {
	entity
	until time.Time
}

func (f *Front) iamClient(region, account string) *iam.Client {
	return iam.New(iam.Options{
		Region: region, BaseEndpoint: &f.config.Upstream, HTTPClient: inAccount{f.moto, account},
		Credentials: credentials.NewStaticCredentialsProvider("awsfront", "awsfront", ""),
	})
}

func (f *Front) iam(w http.ResponseWriter, c *call) *apiError {
	if err := f.authorizeIAM(c); err != nil {
		return err
	}
	if err := f.checkManagedPolicy(c); err != nil {
		return err
	}
	if c.action == "ListOpenIDConnectProviders" && f.config.SharedUpstream {
		f.listOwnProviders(w, c)
		return nil
	}
	name := providerOf(c)
	f.noteProvider(c, name)
	switch c.action {
	case "CreateOpenIDConnectProvider":
		address, secure := strings.CutPrefix(c.form.Get("Url"), "https://")
		if !secure || strings.ContainsAny(address, ":?") {
			return &apiError{http.StatusBadRequest, "ValidationError", "Invalid Open ID Connect Provider URL"}
		}
		if f.current().ReverseAudiences {
			reverseAudiences(c)
		}
	case "UpdateAssumeRolePolicy":
		name = c.form.Get("RoleName")
		if _, err := parsePolicy([]byte(c.form.Get("PolicyDocument"))); err != nil {
			return &apiError{http.StatusBadRequest, "MalformedPolicyDocument", err.Error()}
		}
		if id := deletedPrincipal.FindString(c.form.Get("PolicyDocument")); id != "" {
			return &apiError{http.StatusBadRequest, "MalformedPolicyDocument", `Invalid principal in policy: "AWS":` + id}
		}
		if sizeOf(c.form.Get("PolicyDocument")) > maxTrustPolicy {
			return &apiError{http.StatusConflict, "LimitExceeded", "Cannot exceed quota for ACLSizePerRole: 2048"}
		}
	case "AddClientIDToOpenIDConnectProvider", "RemoveClientIDFromOpenIDConnectProvider":
	default:
		if old, ok := f.staleView(c.caller.account, name); ok && !old.exists && c.action == "GetOpenIDConnectProvider" {
			return noSuchEntity(name)
		}
		if size := f.current().RolesPerPage; size > 0 && c.action == "ListRoles" {
			c.form.Set("MaxItems", strconv.Itoa(size))
			c.body = []byte(c.form.Encode())
		}
		f.iamLock.RLock()
		defer f.iamLock.RUnlock()
		f.forward(w, c)
		return nil
	}

	f.iamLock.Lock()
	defer f.iamLock.Unlock()
	if err := f.delay(c, name); err != nil {
		return internalError(err)
	}
	if strings.Contains(c.action, "ClientID") {
		return f.changeAudience(w, c, name)
	}
	f.forward(w, c)
	return nil
}

func (f *Front) noteProvider(c *call, arn string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case c.action == "CreateOpenIDConnectProvider" && !slices.Contains(f.providers, arn):
		f.providers = append(f.providers, arn)
	case c.action == "DeleteOpenIDConnectProvider":
		f.providers = slices.DeleteFunc(f.providers, func(other string) bool { return other == arn })
	}
}

func (f *Front) listOwnProviders(w http.ResponseWriter, c *call) {
	f.mu.Lock()
	defer f.mu.Unlock()
	members := ""
	for _, arn := range f.providers {
		if strings.Contains(arn, "::"+c.caller.account+":") {
			members += "<member><Arn>" + escape(arn) + "</Arn></member>"
		}
	}
	replyXML(w, http.StatusOK, "<ListOpenIDConnectProvidersResponse><ListOpenIDConnectProvidersResult><OpenIDConnectProviderList>"+members+
		"</OpenIDConnectProviderList></ListOpenIDConnectProvidersResult></ListOpenIDConnectProvidersResponse>")
}

// providerOf returns the ARN of the provider that a call is about, or "".
func providerOf(c *call) string {
	if c.action != "CreateOpenIDConnectProvider" {
		return c.form.Get("OpenIDConnectProviderArn")
	}
	return "arn:" + partitionOf(c.region) + ":iam::" + c.caller.account + ":oidc-provider/" + strings.TrimPrefix(c.form.Get("Url"), "https://")
}

func (f *Front) authorizeIAM(c *call) *apiError {
	actions, resource := []string{"iam:" + c.action}, cmp.Or(providerOf(c), "*")
	if c.action == "CreateOpenIDConnectProvider" && c.form.Has("Tags.member.1.Key") {
		actions = append(actions, "iam:TagOpenIDConnectProvider")
	}
	if name := c.form.Get("RoleName"); name != "" && !c.caller.admin {
		role, err := f.view(c.Context(), c.region, c.caller.account, name)
		if err != nil {
			return internalError(err)
		}
		resource = cmp.Or(role.arn, "arn:"+partitionOf(c.region)+":iam::"+c.caller.account+":role/"+name)
	}
	return c.require(resource, actions...)
}

func reverseAudiences(c *call) {
	member := func(i int) string { return "ClientIDList.member." + strconv.Itoa(i+1) }
	var audiences []string
	for c.form.Has(member(len(audiences))) {
		audiences = append(audiences, c.form.Get(member(len(audiences))))
	}
	slices.Reverse(audiences)
	for i, audience := range audiences {
		c.form.Set(member(i), audience)
	}
	c.body = []byte(c.form.Encode())
}

func noSuchEntity(name string) *apiError {
	return &apiError{http.StatusNotFound, "NoSuchEntity", "OpenIDConnect Provider not found for arn " + name}
}

// changeAudience makes the provider anew, as moto can't change its audiences.
func (f *Front) changeAudience(w http.ResponseWriter, c *call, arn string) *apiError {
	ctx, client := context.WithoutCancel(c.Context()), f.iamClient(c.region, c.caller.account)
	old, err := client.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &arn})
	if isMissing(err) {
		return noSuchEntity(arn)
	} else if err != nil {
		return internalError(err)
	}
	audience := c.form.Get("ClientID")
	audiences := slices.DeleteFunc(old.ClientIDList, func(a string) bool { return a == audience })
	if strings.HasPrefix(c.action, "Add") {
		audiences = append(audiences, audience)
	}
	if _, err := client.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: &arn}); err != nil {
		return internalError(err)
	}
	if _, err := client.CreateOpenIDConnectProvider(ctx, &iam.CreateOpenIDConnectProviderInput{
		Url: aws.String("https://" + aws.ToString(old.Url)), ClientIDList: audiences, ThumbprintList: old.ThumbprintList, Tags: old.Tags,
	}); err != nil {
		return internalError(err)
	}
	replyXML(w, http.StatusOK, "<"+c.action+"Response></"+c.action+"Response>")
	return nil
}

// delay notes how an entity looks before it is changed, if IAM is to be slow.
func (f *Front) delay(c *call, name string) error {
	delay := f.current().IAMDelay
	if delay == 0 {
		return nil
	}
	old, err := f.view(c.Context(), c.region, c.caller.account, name)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stale[c.caller.account+name] = staleEntry{old, time.Now().Add(delay)}
	return err
}

func (f *Front) staleView(account, name string) (entity, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	entry := f.stale[account+name]
	return entry.entity, time.Now().Before(entry.until)
}

// view returns a provider, by its ARN, or a role, by its name, as STS sees it.
func (f *Front) view(ctx context.Context, region, account, name string) (entity, error) {
	if old, ok := f.staleView(account, name); ok {
		return old, nil
	}
	client := f.iamClient(region, account)
	if strings.HasPrefix(name, "arn:") {
		provider, err := client.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &name})
		if err != nil {
			return entity{}, unlessMissing(err)
		}
		return entity{exists: true, audiences: provider.ClientIDList}, nil
	}
	role, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return entity{}, unlessMissing(err)
	}
	trust, err := parseEscapedPolicy(role.Role.AssumeRolePolicyDocument)
	return entity{exists: true, arn: aws.ToString(role.Role.Arn), id: aws.ToString(role.Role.RoleId), trust: trust}, err
}

func isMissing(err error) bool {
	var missing *types.NoSuchEntityException
	return errors.As(err, &missing)
}

func unlessMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}
