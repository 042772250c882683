package lab

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab/awsfront"
	"issuer-migrate/test/lab/moto"
)

// startCloud runs moto behind the front, as AWSEndpoint and under every https name, and makes the buckets.
func (l *Lab) startCloud(ctx context.Context) error {
	web, err := newAuthority("lab web")
	if err != nil {
		return err
	}
	if err := os.WriteFile(os.Getenv("SSL_CERT_FILE"), web.pem(), 0o644); err != nil {
		return err
	}
	output, err := l.logFile("moto")
	if err != nil {
		return err
	}
	server, err := moto.Start(ctx, output)
	if err != nil {
		return err
	}
	l.Front = awsfront.New(awsfront.Config{Upstream: server.URL, KeyCache: l.options.STSCache})
	if err := l.listenAndServe(awsAddress, http.HandlerFunc(l.serveAWS)); err != nil {
		return err
	}
	secure, err := tls.Listen("tcp", gatewayIP+":443", web.anyName())
	if err != nil {
		return err
	}
	l.serve(secure, http.HandlerFunc(l.serveAWS))

	if l.AWS, err = config.LoadDefaultConfig(ctx); err != nil {
		return err
	}
	if l.moto, err = config.LoadDefaultConfig(ctx, config.WithBaseEndpoint(server.URL)); err != nil {
		return err
	}
	return l.createBuckets(ctx)
}

func (l *Lab) createBuckets(ctx context.Context) error {
	client := s3.NewFromConfig(l.AWS)
	for _, bucket := range []string{stateBucket, discoveryBucket, legacyBucket} {
		if _, err := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket}); err != nil {
			return err
		}
	}
	for _, bucket := range []string{discoveryBucket, legacyBucket} {
		if _, err := client.DeletePublicAccessBlock(ctx, &s3.DeletePublicAccessBlockInput{Bucket: &bucket}); err != nil {
			return err
		}
	}
	_, err := client.DeleteBucketOwnershipControls(ctx, &s3.DeleteBucketOwnershipControlsInput{Bucket: aws.String(legacyBucket)})
	return err
}

// serveAWS passes a call to the front, and brings the machines in line after one that changes instances or targets.
func (l *Lab) serveAWS(w http.ResponseWriter, r *http.Request) {
	form, err := peekForm(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	action := form.Get("Action")
	switch action {
	case "TerminateInstances", "TerminateInstanceInAutoScalingGroup", "DetachInstances",
		"CreateAutoScalingGroup", "UpdateAutoScalingGroup", "SetDesiredCapacity", "RegisterTargets", "DeregisterTargets":
	default:
		l.Front.ServeHTTP(w, r)
		return
	}
	if len(l.Instances()) == 0 { // the cluster is being created; Start boots the first machines
		l.Front.ServeHTTP(w, r)
		return
	}

	// After these calls kops validates, and if that fails it sleeps for 30 s, which no flag shortens.
	// So the answer waits until the replacement is up, and a roll takes no longer than the boot does.
	hold := action == "DetachInstances" || action == "TerminateInstances" && l.isBeingRolled(r.Context(), form.Get("InstanceId.1"))
	answer := httptest.NewRecorder()
	l.Front.ServeHTTP(answer, r)
	l.fail(l.syncFleet(l.ctx))
	if hold && !l.options.KopsPace && answer.Code == http.StatusOK {
		l.holdUntilSettled(r.Context())
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // the caller may have been killed
}

func peekForm(r *http.Request) (url.Values, error) {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return nil, nil
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return url.ParseQuery(string(body))
}

// isBeingRolled tells `kops rolling-update`, which taints a node first, from whatever else ends an instance.
func (l *Lab) isBeingRolled(ctx context.Context, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	node, err := l.Client.CoreV1().Nodes().Get(ctx, id, metav1.GetOptions{})
	if err != nil {
		return false
	}
	for _, taint := range node.Spec.Taints {
		if taint.MatchTaint(&corev1.Taint{Key: "kops.k8s.io/scheduled-for-update", Effect: corev1.TaintEffectPreferNoSchedule}) {
			return true
		}
	}
	return false
}
