//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/go-jose/go-jose/v4"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	media "github.com/google/go-containerregistry/pkg/v1/types"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

const watchNamespace = "issuer-migrate-watch"

// watched is a lab with IRSA, in which the watch runs every minute.
type watched struct {
	*scenario
	s3 *s3.Client
}

// addImage is `make image` with the lab's own certificate authority, which stands in for the public ones.
func (w watched) addImage() {
	w.Helper()
	program, err := exec.LookPath("issuer-migrate")
	w.check(err)
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for name, source := range map[string]string{"issuer-migrate": program, "etc/ssl/certs/ca-certificates.crt": os.Getenv("SSL_CERT_FILE")} {
		data, err := os.ReadFile(source)
		w.check(errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))})))
		_, err = archive.Write(data)
		w.check(err)
	}
	w.check(archive.Close())
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, media.OCIManifestSchema1), media.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/issuer-migrate"}, User: "65534:65534"},
	})
	w.check(err)
	image, err = mutate.AppendLayers(image, static.NewLayer(files.Bytes(), media.OCIUncompressedLayer))
	w.check(err)
	w.check(w.lab.AddImage(w.Context(), "issuer-migrate", image))
}

func (w watched) put(folder, name, content string, acl types.ObjectCannedACL) {
	w.Helper()
	bucket, key, _ := strings.Cut(strings.TrimPrefix(folder, "s3://")+"/"+name, "/")
	_, err := w.s3.PutObject(w.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: strings.NewReader(content), ACL: acl})
	w.check(err)
}

func (w watched) published(name string) string {
	w.Helper()
	bucket, key, _ := strings.Cut(strings.TrimPrefix(lab.LegacyStore, "s3://")+"/"+name, "/")
	object, err := w.s3.GetObject(w.Context(), &s3.GetObjectInput{Bucket: &bucket, Key: &key})
	w.check(err)
	data, err := io.ReadAll(object.Body)
	w.check(errors.Join(err, object.Body.Close()))
	return string(data)
}

// install has kOps' own channels apply the index. The manifest gets the lab's image, a run every minute, and a longer history.
func (w watched) install() {
	w.Helper()
	folder := os.Getenv("KOPS_STATE_STORE") + "/watch"
	edits := strings.NewReplacer("localhost/issuer-migrate:local", lab.Image("issuer-migrate"), `"43 * `, `"* * `, "HistoryLimit: ", "HistoryLimit: 9")
	for _, name := range []string{"addon.yaml", "watch.yaml"} {
		data, err := os.ReadFile("../../deploy/" + name)
		w.check(err)
		w.put(folder, name, edits.Replace(string(data)), "")
	}
	w.wantText(w.kops("toolbox", "addons", "apply", folder+"/addon.yaml", "--yes"), `Updated "issuer-migrate-watch"`)
	w.wantText(w.kops("toolbox", "addons", "apply", folder+"/addon.yaml", "--yes"), "No update required")
}

// runsSince returns how the Jobs that were scheduled after a time have ended.
func (w watched) runsSince(since time.Time) (map[string]batchv1.JobConditionType, error) {
	jobs, err := w.lab.Client.BatchV1().Jobs(watchNamespace).List(w.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	ended := map[string]batchv1.JobConditionType{}
	for _, job := range jobs.Items {
		for _, c := range job.Status.Conditions {
			if !job.CreationTimestamp.Time.Before(since) && c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) {
				ended[job.Name] = c.Type
			}
		}
	}
	return ended, nil
}

// wantRun waits for the CronJob's next run, which must end in this way and leave Events with these texts.
func (w watched) wantRun(want batchv1.JobConditionType, texts ...string) {
	w.Helper()
	since := time.Now()
	var runs map[string]batchv1.JobConditionType
	w.eventually(6*time.Minute, func() (err error) {
		if runs, err = w.runsSince(since); err == nil && len(runs) == 0 {
			time.Sleep(time.Second)
			return errors.New("no run has ended")
		}
		return err
	})
	for name, got := range runs {
		w.step("%s: %s", name, got)
		if w.try("kubectl", "logs", "--namespace", watchNamespace, "job/"+name); got != want {
			w.Errorf("the Job %s is %s, want %s", name, got, want)
		}
	}
	w.wantText(w.eventsSince(since), texts...)
}

func (w watched) eventsSince(since time.Time) string {
	w.Helper()
	events, err := w.lab.Client.CoreV1().Events(watchNamespace).List(w.Context(), metav1.ListOptions{FieldSelector: "source=issuer-migrate"})
	w.check(err)
	var text strings.Builder
	for _, e := range events.Items {
		if !e.CreationTimestamp.Time.Before(since) {
			fmt.Fprintln(&text, e.Type, e.Reason, e.Message)
		}
	}
	return text.String()
}

// rotateUntil runs a stage, and holds it between `kops update` and the first roll for one run of the watch.
func (w watched) rotateUntil(stage string, meanwhile func()) {
	w.Helper()
	kops := w.file("kops", `#!/bin/sh
kops "$@" || exit
case "$*" in update*--yes*) : >"$0.held"; until [ -e "$0.go" ]; do sleep 1; done ;; esac
`)
	w.check(os.Chmod(kops, 0o700))
	run := w.start("issuer-migrate", "rotate-key", "--kops", kops, "--until", stage, "--lead-time=1s", "--wait=10m", "--refresh=all", "--yes")
	for _, err := os.Stat(kops + ".held"); err != nil; _, err = os.Stat(kops + ".held") {
		select {
		case <-run.done:
			w.Fatal("rotate-key ended before its update")
		case <-time.After(time.Second):
		}
	}
	meanwhile()
	w.wantRun(batchv1.JobComplete, "Normal ChecksPassed")
	w.check(os.WriteFile(kops+".go", nil, 0o600))
	if code := run.wait().Code; code != 0 {
		w.Fatalf("rotate-key exited with %d", code)
	}
}

func TestWatch(t *testing.T) {
	long(t)
	inLab(t, lab.Options{IRSA: true}, func(s *scenario) {
		w := watched{s, s3.NewFromConfig(s.lab.AWS)}
		w.addImage()
		w.install()
		w.wantRun(batchv1.JobComplete, "Normal ChecksPassed")

		oldKey, document, keys := s.signingKey(), w.published(issuer.DiscoveryPath), w.published(issuer.KeysPath)
		private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		s.check(err)
		// It borrows the kid of the cluster's own key.
		other, err := json.Marshal(jose.JSONWebKey{Key: private.Public(), KeyID: oldKey})
		s.check(err)
		const public = types.ObjectCannedACLPublicRead
		for _, fault := range []struct {
			what, path, content string
			acl                 types.ObjectCannedACL
			says                []string
		}{
			{"the document is private", issuer.DiscoveryPath, document, types.ObjectCannedACLPrivate, []string{"CheckFailed discovery.served", "403"}},
			{"it names another issuer", issuer.DiscoveryPath, strings.Replace(document, lab.LegacyIssuer, lab.DiscoveryIssuer, 1), public, []string{"CheckFailed discovery.served", "names the issuer"}},
			{"the signing key is missing", issuer.KeysPath, `{"keys":[]}`, public, []string{"CheckFailed discovery.served", "doesn't serve the key " + oldKey}},
			{"a key is added", issuer.KeysPath, strings.Replace(keys, "[", "["+string(other)+",", 1), public, []string{"CheckFailed discovery.foreign-key", "no API server knows"}},
		} {
			s.step("%s", fault.what)
			w.put(lab.LegacyStore, fault.path, fault.content, fault.acl)
			w.wantRun(batchv1.JobFailed, fault.says...)
			s.kops("validate", "cluster")
			w.put(lab.LegacyStore, issuer.DiscoveryPath, document, public)
			w.put(lab.LegacyStore, issuer.KeysPath, keys, public)
		}
		w.wantRun(batchv1.JobComplete, "Normal ChecksPassed")

		s.step("a rotation, with the failed runs' pods still there")
		s.wantText(s.kubectl("get", "pods", "--namespace", watchNamespace, "-o", "jsonpath={.items[*].status.phase}"), "Failed")
		began := time.Now()
		w.rotateUntil("trust", func() {
			s.wantKeys(oldKey)
			if published, err := s.lab.PublishedKeys(s.Context()); err != nil || len(published) != 2 {
				s.Fatalf("the published keys are %q, %v", published, err)
			}
		})
		s.migrate(0, "rotate-key", "--until=switch", "--lead-time=1s", "--wait=10m", "--yes")
		newKey := s.signingKey()
		w.rotateUntil("drop", func() {
			s.wantKeys(newKey, oldKey)
			s.wantPublished(newKey)
		})
		s.wantKeys(newKey)
		w.wantRun(batchv1.JobComplete, "Normal ChecksPassed")
		runs, err := w.runsSince(began)
		s.check(err)
		s.step("%d runs during the rotation", len(runs))
		for name, got := range runs {
			if got != batchv1.JobComplete {
				s.Errorf("the Job %s is %s", name, got)
			}
		}
		if events := w.eventsSince(began); strings.Contains(events, "Warning") {
			s.Errorf("the watch was not quiet:\n%s", events)
		}

		s.step("the old key comes back, and the record still names it")
		w.put(lab.LegacyStore, issuer.KeysPath, keys, public)
		w.wantRun(batchv1.JobFailed, "CheckFailed discovery.foreign-key", "serves the key "+oldKey)
		s.wantNoRejections(500)
	})
}
