package awsfront

import (
	"cmp"
	"crypto/rand"
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The Front keeps all of CloudFront, as moto drops a distribution's origin access control and serves nothing.

const cloudFrontRoot = "/2020-05-31/"

type originControl struct {
	id, account string
	config      originControlConfig
}

type originControlConfig struct {
	XML                                                                   string `xml:",innerxml"`
	Name, SigningProtocol, SigningBehavior, OriginAccessControlOriginType string
}

type distribution struct {
	id, account, tags string
	config            distributionConfig
	version           int
	created, changed  time.Time
}

type distributionConfig struct {
	XML                      string `xml:",innerxml"`
	CallerReference, Comment string
	Enabled                  bool
	Aliases                  []string `xml:"Aliases>Items>CNAME"`
	Certificate              string   `xml:"ViewerCertificate>ACMCertificateArn"`
	Origin                   struct {
		DomainName, OriginPath string
		Control                string `xml:"OriginAccessControlId"`
	} `xml:"Origins>Items>Origin"`
}

type innerXML struct {
	XML string `xml:",innerxml"`
}

func (d *distribution) arn() string {
	return "arn:aws:cloudfront::" + d.account + ":distribution/" + d.id
}
func (d *distribution) domain() string { return "d" + strings.ToLower(d.id) + ".cloudfront.net" }
func (d *distribution) etag() string   { return fmt.Sprint("V", d.version) }

func newID() string { return "E" + rand.Text()[:13] }

// parseCloudFront names the operation, and puts the ID of its resource in c.key.
func parseCloudFront(c *call) {
	kind, rest, _ := strings.Cut(strings.TrimPrefix(c.URL.Path, cloudFrontRoot), "/")
	id, part, _ := strings.Cut(rest, "/")
	noun := map[string]string{"distribution": "Distribution", "origin-access-control": "OriginAccessControl"}[kind]
	verb := map[string]string{http.MethodPost: "Create", http.MethodGet: "Get", http.MethodPut: "Update", http.MethodDelete: "Delete"}[c.Method]
	switch c.key, c.action = id, verb+noun; {
	case kind == "tagging" && verb == "Get":
		_, c.key, _ = strings.Cut(c.URL.Query().Get("Resource"), "/")
		c.action = "ListTagsForResource"
	case verb == "Get" && id == "":
		c.action = "List" + noun + "s"
	case verb == "Get" && part == "config":
		c.action += "Config"
	}
}

func (f *Front) cloudFront(w http.ResponseWriter, c *call) *apiError {
	f.mu.Lock()
	defer f.mu.Unlock()
	actions, resource := []string{"cloudfront:" + c.action}, "*"
	if c.URL.Query().Has("WithTags") {
		actions = append(actions, "cloudfront:TagResource")
	}
	if c.key != "" {
		kind := "distribution"
		if strings.Contains(c.action, "OriginAccessControl") {
			kind = "origin-access-control"
		}
		resource = "arn:aws:cloudfront::" + c.caller.account + ":" + kind + "/" + c.key
	}
	if err := c.require(resource, actions...); err != nil {
		return err
	}
	switch c.action {
	case "CreateOriginAccessControl":
		return f.createOriginControl(w, c)
	case "GetOriginAccessControl", "DeleteOriginAccessControl":
		return f.serveOriginControl(w, c)
	case "ListOriginAccessControls":
		items := ""
		for _, o := range f.controls {
			if o.account == c.caller.account {
				items += "<OriginAccessControlSummary><Id>" + o.id + "</Id>" + o.config.XML + "</OriginAccessControlSummary>"
			}
		}
		replyXML(w, http.StatusOK, "<OriginAccessControlList><IsTruncated>false</IsTruncated><Items>"+items+"</Items></OriginAccessControlList>")
	case "CreateDistribution":
		return f.createDistribution(w, c)
	case "ListDistributions":
		items := ""
		for _, d := range f.distributions {
			if d.account == c.caller.account {
				items += "<DistributionSummary>" + f.describe(d) + d.config.XML + "</DistributionSummary>"
			}
		}
		replyXML(w, http.StatusOK, "<DistributionList><IsTruncated>false</IsTruncated><Items>"+items+"</Items></DistributionList>")
	default:
		return f.serveDistribution(w, c)
	}
	return nil
}

func (f *Front) createOriginControl(w http.ResponseWriter, c *call) *apiError {
	o := &originControl{id: newID(), account: c.caller.account}
	if err := decodeXML(c, &o.config); err != nil {
		return err
	}
	if slices.ContainsFunc(f.controls, func(other *originControl) bool {
		return other.account == o.account && other.config.Name == o.config.Name
	}) {
		return &apiError{http.StatusConflict, "OriginAccessControlAlreadyExists", "An origin access control with the same name already exists."}
	}
	f.controls = append(f.controls, o)
	o.reply(w, http.StatusCreated)
	return nil
}

func (o *originControl) reply(w http.ResponseWriter, status int) {
	w.Header().Set("ETag", "V0")
	replyXML(w, status, "<OriginAccessControl><Id>"+o.id+"</Id><OriginAccessControlConfig>"+o.config.XML+"</OriginAccessControlConfig></OriginAccessControl>")
}

func (f *Front) findOriginControl(account, id string) int {
	return slices.IndexFunc(f.controls, func(o *originControl) bool { return o.account == account && o.id == id })
}

var (
	errStaleETag    = &apiError{http.StatusPreconditionFailed, "PreconditionFailed", "The request failed because it didn't meet the preconditions in one or more request-header fields."}
	errControlInUse = &apiError{http.StatusConflict, "OriginAccessControlInUse", "Cannot delete the origin access control because it's in use by one or more distributions."}
	errNotDisabled  = &apiError{http.StatusConflict, "DistributionNotDisabled", "The distribution you are trying to delete has not been disabled."}
)

func (f *Front) serveOriginControl(w http.ResponseWriter, c *call) *apiError {
	switch i := f.findOriginControl(c.caller.account, c.key); {
	case i < 0:
		return &apiError{http.StatusNotFound, "NoSuchOriginAccessControl", "The origin access control does not exist."}
	case c.Method == http.MethodGet:
		f.controls[i].reply(w, http.StatusOK)
	case c.Header.Get("If-Match") != "V0":
		return errStaleETag
	case slices.ContainsFunc(f.distributions, func(d *distribution) bool { return d.config.Origin.Control == c.key }):
		return errControlInUse
	default:
		f.controls = slices.Delete(f.controls, i, i+1)
		w.WriteHeader(http.StatusNoContent)
	}
	return nil
}

func (f *Front) createDistribution(w http.ResponseWriter, c *call) *apiError {
	var input struct {
		DistributionConfig distributionConfig
		Tags               innerXML
	}
	var into any = &input.DistributionConfig
	if c.URL.Query().Has("WithTags") {
		into = &input
	}
	if err := xml.Unmarshal(c.body, into); err != nil {
		return &apiError{http.StatusBadRequest, "MalformedInput", err.Error()}
	}
	d := &distribution{id: newID(), account: c.caller.account, config: input.DistributionConfig, tags: input.Tags.XML, created: time.Now(), changed: time.Now()}
	reference := d.account + " " + d.config.CallerReference
	switch {
	case slices.Contains(f.references, reference): // also after that distribution is gone
		return &apiError{http.StatusConflict, "DistributionAlreadyExists", "The caller reference that you are using to create a distribution is associated with another distribution."}
	case len(d.config.Comment) > 128:
		return &apiError{http.StatusBadRequest, "InvalidArgument", "The parameter Comment is too big."}
	case d.config.Origin.Control != "" && f.findOriginControl(d.account, d.config.Origin.Control) < 0:
		return &apiError{http.StatusBadRequest, "InvalidOriginAccessControl", "The origin access control is not valid."}
	case len(d.config.Aliases) > 0 && !strings.HasPrefix(d.config.Certificate, "arn:aws:acm:us-east-1:"+d.account+":"):
		return &apiError{http.StatusBadRequest, "InvalidViewerCertificate", "The specified SSL certificate doesn't exist, isn't in us-east-1 region, isn't valid, or doesn't include a valid certificate chain."}
	case slices.ContainsFunc(f.distributions, func(other *distribution) bool {
		return slices.ContainsFunc(d.config.Aliases, func(alias string) bool { return slices.Contains(other.config.Aliases, alias) })
	}):
		return &apiError{http.StatusConflict, "CNAMEAlreadyExists", "One or more of the CNAMEs you provided are already associated with a different resource."}
	}
	f.distributions, f.references = append(f.distributions, d), append(f.references, reference)
	f.replyDistribution(w, http.StatusCreated, d)
	return nil
}

func (f *Front) deployed(d *distribution) bool {
	return time.Since(d.changed) >= f.settings.DeployDelay
}

func (f *Front) describe(d *distribution) string {
	status := map[bool]string{true: "Deployed", false: "InProgress"}[f.deployed(d)]
	return fmt.Sprintf("<Id>%s</Id><ARN>%s</ARN><Status>%s</Status><DomainName>%s</DomainName><LastModifiedTime>%s</LastModifiedTime>",
		d.id, d.arn(), status, d.domain(), d.changed.UTC().Format(time.RFC3339))
}

func (f *Front) replyDistribution(w http.ResponseWriter, status int, d *distribution) {
	const none = "<Enabled>false</Enabled><Quantity>0</Quantity>"
	config := d.config.XML
	if !strings.Contains(config, "<OriginGroups>") { // CloudFront fills this in, and Terraform counts on it
		config += "<OriginGroups><Quantity>0</Quantity></OriginGroups>"
	}
	w.Header().Set("ETag", d.etag())
	replyXML(w, status, "<Distribution>"+f.describe(d)+"<InProgressInvalidationBatches>0</InProgressInvalidationBatches>"+
		"<ActiveTrustedSigners>"+none+"</ActiveTrustedSigners><ActiveTrustedKeyGroups>"+none+"</ActiveTrustedKeyGroups>"+
		"<DistributionConfig>"+config+"</DistributionConfig></Distribution>")
}

func (f *Front) serveDistribution(w http.ResponseWriter, c *call) *apiError {
	i := slices.IndexFunc(f.distributions, func(d *distribution) bool { return d.account == c.caller.account && d.id == c.key })
	if i < 0 {
		return &apiError{http.StatusNotFound, "NoSuchDistribution", "The specified distribution does not exist."}
	}
	switch d := f.distributions[i]; {
	case c.action == "ListTagsForResource":
		replyXML(w, http.StatusOK, "<Tags>"+d.tags+"</Tags>")
	case c.action == "GetDistribution":
		f.replyDistribution(w, http.StatusOK, d)
	case c.action == "GetDistributionConfig":
		w.Header().Set("ETag", d.etag())
		replyXML(w, http.StatusOK, "<DistributionConfig>"+d.config.XML+"</DistributionConfig>")
	case c.Header.Get("If-Match") != d.etag():
		return errStaleETag
	case c.action == "UpdateDistribution":
		var config distributionConfig
		if err := decodeXML(c, &config); err != nil {
			return err
		}
		d.config, d.version, d.changed = config, d.version+1, time.Now()
		f.replyDistribution(w, http.StatusOK, d)
	case d.config.Enabled || !f.deployed(d):
		return errNotDisabled
	default:
		f.distributions = slices.Delete(f.distributions, i, i+1)
		w.WriteHeader(http.StatusNoContent)
	}
	return nil
}

// CDNSource is the aws:SourceArn with which a host of Settings.CDNs reads its bucket.
func CDNSource(host string) string { return "arn:aws:cloudfront::" + Account + ":distribution/" + host }

// origin returns the path in S3 under which a CDN's host name is served, and as whom it reads there.
func (f *Front) origin(host string) (path string, reader principal, found bool) {
	const service = "cloudfront.amazonaws.com"
	f.mu.Lock()
	defer f.mu.Unlock()
	if bucket, ok := f.settings.CDNs[host]; ok {
		return "/" + bucket, principal{name: service, source: CDNSource(host)}, true
	}
	for _, d := range f.distributions {
		named := host == d.domain() || slices.Contains(d.config.Aliases, host)
		bucket := bucketHost.FindStringSubmatch(d.config.Origin.DomainName)
		if !named || cmp.Or(f.settings.CNAMEs[host], host) != d.domain() || bucket == nil || !d.config.Enabled || time.Since(d.created) < f.settings.DeployDelay {
			continue
		}
		reader = anonymous
		if i := f.findOriginControl(d.account, d.config.Origin.Control); i >= 0 {
			if o := f.controls[i].config; o.SigningBehavior != "never" && o.SigningProtocol == "sigv4" && o.OriginAccessControlOriginType == "s3" {
				reader = principal{name: service, source: d.arn()}
			}
		}
		return "/" + bucket[1] + d.config.Origin.OriginPath, reader, true
	}
	return "", anonymous, false
}
