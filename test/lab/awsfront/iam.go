package awsfront

import (
	"context"
	"errors"
	"net/http"
	"net/url"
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

// entity is what STS needs of a provider or a role.
type entity struct {
	exists    bool
	audiences []string
	trust     policy
}

// staleEntry is an entity as it was before a change that has not spread yet.
type staleEntry struct {
	entity
	until time.Time
}

func (f *Front) iamClient(region string) *iam.Client {
	return iam.New(iam.Options{
		Region: region, BaseEndpoint: &f.config.Upstream, HTTPClient: f.moto,
		Credentials: credentials.NewStaticCredentialsProvider("awsfront", "awsfront", ""),
	})
}

func (f *Front) iam(w http.ResponseWriter, c *call) *apiError {
	name := c.form.Get("OpenIDConnectProviderArn")
	switch c.action {
	case "CreateOpenIDConnectProvider":
		address, secure := strings.CutPrefix(c.form.Get("Url"), "https://")
		if !secure || strings.ContainsAny(address, ":?") {
			return &apiError{http.StatusBadRequest, "ValidationError", "Invalid Open ID Connect Provider URL"}
		}
		partition := strings.Split((&bucket{region: c.region}).arn(), ":")[1]
		name = "arn:" + partition + ":iam::" + Account + ":oidc-provider/" + address
		if f.current().ReverseAudiences {
			reverseAudiences(c)
		}
	case "UpdateAssumeRolePolicy":
		name = c.form.Get("RoleName")
		if _, err := parsePolicy([]byte(c.form.Get("PolicyDocument"))); err != nil {
			return &apiError{http.StatusBadRequest, "MalformedPolicyDocument", err.Error()}
		}
		if sizeOf(c.form.Get("PolicyDocument")) > maxTrustPolicy {
			return &apiError{http.StatusConflict, "LimitExceeded", "Cannot exceed quota for ACLSizePerRole: 2048"}
		}
	case "AddClientIDToOpenIDConnectProvider", "RemoveClientIDFromOpenIDConnectProvider":
	default:
		if old, ok := f.staleView(name); ok && !old.exists && c.action == "GetOpenIDConnectProvider" {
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
	ctx, client := context.WithoutCancel(c.Context()), f.iamClient(c.region)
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
	old, err := f.view(c.Context(), c.region, name)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stale[name] = staleEntry{old, time.Now().Add(delay)}
	return err
}

func (f *Front) staleView(name string) (entity, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	entry := f.stale[name]
	return entry.entity, time.Now().Before(entry.until)
}

// view returns a provider, by its ARN, or a role, by its name, as STS sees it.
func (f *Front) view(ctx context.Context, region, name string) (entity, error) {
	if old, ok := f.staleView(name); ok {
		return old, nil
	}
	client := f.iamClient(region)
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
	document, err := url.PathUnescape(aws.ToString(role.Role.AssumeRolePolicyDocument))
	if err != nil {
		return entity{}, err
	}
	trust, err := parsePolicy([]byte(document))
	return entity{exists: true, trust: trust}, err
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
