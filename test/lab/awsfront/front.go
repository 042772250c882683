// Package awsfront stands in front of moto and adds the behaviour of AWS that
// moto lacks and that decides whether IRSA works: who may do what, S3's rules on
// public access and regions, CloudFront, and STS's verification of web identity
// tokens. It also injects faults.
//
// One Front serves both as the endpoint of every service and, with TLS, under
// the https names of buckets. It knows a caller by the access key, and does not
// verify signatures. A key from AddCaller, AddSession or STS has that user's or role's
// account and permissions; any other is the administrator's of Account.
package awsfront

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"
)

// Account is the ID of the emulated account, moto's default.
const Account = "123456789012"

// Config says what a Front talks to.
type Config struct {
	// Upstream is moto's URL.
	Upstream string
	// Client fetches issuers' documents for STS. The default is http.DefaultClient.
	Client *http.Client
	// KeyCache is how long STS keeps the documents that it has fetched. By default it
	// keeps none, so documents that stop being served are noticed at once.
	KeyCache time.Duration
	// SharedUpstream says that other Fronts use the same moto. IAM then lists only the providers that were made through this one.
	SharedUpstream bool
}

// Front is the handler. Bucket policies and settings live in its memory;
// objects, roles and providers live in moto.
type Front struct {
	config Config
	moto   *http.Client
	proxy  *httputil.ReverseProxy

	iamLock sync.RWMutex // makes a change of several calls to moto look like one

	mu            sync.Mutex
	settings      Settings
	matched       []int // for each fault, the calls that it has matched
	stats         Stats
	buckets       map[string]*bucket
	accountBlocks map[string]*publicAccessBlock
	stale         map[string]staleEntry // by account, and ARN or role name
	principals    map[string]principal  // by access key
	iamChanged    time.Time             // of the last call that may have changed IAM

	providers []string // the ARNs of those made through this Front

	controls      []*originControl
	distributions []*distribution
	references    []string // every distribution's account and caller reference
}

// New returns a Front. It panics if Upstream is not a URL.
func New(config Config) *Front {
	upstream, err := url.Parse(config.Upstream)
	if err != nil {
		panic(fmt.Sprintf("awsfront: Upstream: %v", err))
	}
	if config.Client == nil {
		config.Client = http.DefaultClient
	}
	if config.KeyCache > 0 {
		config.Client = &http.Client{Transport: &keyCache{client: config.Client, life: config.KeyCache, entries: map[string]cachedResponse{}}}
	}
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	return &Front{
		config: config,
		moto:   &http.Client{Transport: transport, Timeout: time.Minute},
		proxy: &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
			Transport: transport,
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, "moto: "+err.Error(), http.StatusBadGateway)
			},
		},
		stats:         Stats{Calls: map[string]int{}},
		buckets:       map[string]*bucket{},
		stale:         map[string]staleEntry{},
		accountBlocks: map[string]*publicAccessBlock{},
		principals:    map[string]principal{},
	}
}

// call is a request, with what the Front needs to know about it.
type call struct {
	*http.Request
	body            []byte
	form            url.Values // of the query protocol
	service, action string
	region          string // of the signature or the bucket's https name; may be empty
	caller          principal
	resource        string // the ARN of a hosted zone
	bucket, key     string
	operation       string // of S3, even where action says only that the call is anonymous
}

// ServeHTTP implements http.Handler.
func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == controlPath {
		f.control(w, r)
		return
	}
	if strings.HasPrefix(r.URL.Path, "/moto-api") {
		f.proxy.ServeHTTP(w, r)
		return
	}
	c, err := f.parse(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !f.inject(w, c) {
		f.serve(w, c)
	}
}

func (f *Front) serve(w http.ResponseWriter, c *call) {
	err := f.loadRolePolicy(c)
	switch {
	case err != nil:
	case c.service == "s3":
		err = f.s3(w, c)
	case c.service == "iam":
		err = f.iam(w, c)
		f.noteIAMCall(c)
	case c.action == "AssumeRoleWithWebIdentity":
		err = f.assumeRoleWithWebIdentity(w, c)
	case c.action == "AssumeRole":
		err = f.assumeRole(w, c)
	case c.action == "GetCallerIdentity":
		callerIdentity(w, c)
	case c.service == "cloudfront":
		err = f.cloudFront(w, c)
	default:
		if err = c.require(cmp.Or(c.resource, "*"), c.service+":"+c.action); err == nil {
			f.forward(w, c)
		}
	}
	if err != nil {
		err.write(w, c)
	}
}

func (f *Front) parse(r *http.Request) (*call, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	c := &call{Request: r.Clone(r.Context()), body: body, service: "s3", caller: anonymous}
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	if scope := strings.Split(credential, "/"); len(scope) >= 5 {
		c.caller, c.region, c.service = f.identify(scope[0], scope[2]), scope[2], scope[3]
	}
	if r.Method == http.MethodPost && strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		if c.form, err = url.ParseQuery(string(body)); err != nil {
			return nil, err
		}
		c.action = c.form.Get("Action")
	}
	if _, action, ok := strings.Cut(r.Header.Get("X-Amz-Target"), "."); ok {
		c.action = action
	}
	if c.action == "AssumeRoleWithWebIdentity" {
		c.service = "sts"
	}
	switch c.service {
	case "s3":
		f.parseS3(c)
	case "cloudfront":
		parseCloudFront(c)
	case "route53":
		parseRoute53(c)
	}
	return c, nil
}

// forward passes the call to moto, and returns the status of the answer.
func (f *Front) forward(w http.ResponseWriter, c *call) int {
	c.Body, c.ContentLength, c.TransferEncoding = io.NopCloser(bytes.NewReader(c.body)), int64(len(c.body)), nil
	c.Header.Del("Expect")
	if c.service != "s3" { // moto has every bucket in its default account; the Front knows the owners
		c.Header.Set(accountHeader, c.caller.account)
	}
	recorder := &statusWriter{ResponseWriter: w}
	f.proxy.ServeHTTP(recorder, c.Request)
	return recorder.status
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// authorization is a header from which moto can tell the service and region.
func authorization(service, region string) string {
	return "AWS4-HMAC-SHA256 Credential=awsfront/20200101/" + region + "/" + service + "/aws4_request, SignedHeaders=host, Signature=0"
}

// apiError is an error as AWS reports it.
type apiError struct {
	status        int
	code, message string
}

func internalError(err error) *apiError {
	return &apiError{http.StatusInternalServerError, "InternalFailure", "awsfront: " + err.Error()}
}

// write sends the error in the protocol of the call's service.
func (e *apiError) write(w http.ResponseWriter, c *call) {
	detail := "<Error><Code>" + e.code + "</Code><Message>" + escape(e.message) + "</Message></Error>"
	switch {
	case c.Header.Get("X-Amz-Target") != "":
		reply(w, e.status, "application/x-amz-json-1.1", fmt.Sprintf(`{"__type":%q,"message":%q}`, e.code, e.message))
	case c.service == "s3" && c.URL.Path != accountBlockPath:
		replyXML(w, e.status, detail)
	case c.service == "ec2":
		replyXML(w, e.status, "<Response><Errors>"+detail+"</Errors></Response>")
	default:
		replyXML(w, e.status, "<ErrorResponse>"+detail+"</ErrorResponse>")
	}
}

func reply(w http.ResponseWriter, status int, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body) // the client has gone
}

func replyXML(w http.ResponseWriter, status int, body string) {
	reply(w, status, "application/xml", body)
}

func escape(text string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text)) // a Builder doesn't fail
	return b.String()
}
