// Command client stands in for an application that uses its service-account token. It stays up when the
// token is rejected, as many real ones do, so only its count shows it.
package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"issuer-migrate/test/lab/workload"
)

func main() {
	name := flag.String("name", "client", "the name to count under")
	mode := flag.String("mode", "reload", "once: read the token at start; reload: for each request; watch: read it at start, and only keep a watch; sts: assume AWS_ROLE_ARN; mesh: have the token reviewed")
	file := flag.String("token", workload.TokenFile, "the token file, for once, reload and mesh")
	every := flag.Duration("every", 250*time.Millisecond, "the time between requests; 0 makes one and exits")
	flag.Parse()

	step, err := newStep(*name, *mode, *file)
	switch {
	case err != nil:
	case *every == 0:
		err = step()
	default:
		err = workload.Every(*every, step)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func newStep(name, mode, file string) (func() error, error) {
	switch mode {
	case "sts":
		return func() error { return assumeRole(name) }, nil
	case "mesh":
		api, err := workload.InCluster(name + "-reviewer")
		return func() error { return review(api, name, file) }, err
	case "watch":
		api, err := workload.InCluster(name)
		if err != nil {
			return nil, err
		}
		token, err := workload.ReadToken(file)
		return func() error { return watch(api, token) }, err
	case "once", "reload":
		api, err := workload.InCluster(name)
		var token string
		return func() (err error) {
			if token == "" || mode == "reload" {
				if token, err = workload.ReadToken(file); err != nil {
					return err
				}
			}
			api.Ping(token)
			return nil
		}, err
	}
	return nil, fmt.Errorf("there is no mode %q", mode)
}

// watch keeps a watch on the pod's namespace until the server ends it. It asks for no time-out.
func watch(api *workload.API, token string) error {
	namespace, err := os.ReadFile(filepath.Join(filepath.Dir(workload.TokenFile), "namespace"))
	if err != nil {
		return err
	}
	request, err := http.NewRequest(http.MethodGet, api.Server+"/api/v1/namespaces/"+string(namespace)+"/configmaps?watch=true&resourceVersion=0", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("User-Agent", api.Name)
	response, err := api.Client.Transport.RoundTrip(request) // the client itself has a time-out
	if err != nil {
		workload.Report(api.Name, workload.Failed)
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	outcome := map[int]workload.Outcome{http.StatusOK: workload.Accepted, http.StatusUnauthorized: workload.Rejected}[response.StatusCode]
	workload.Report(api.Name, cmp.Or(outcome, workload.Failed))
	_, _ = io.Copy(io.Discard, response.Body) // it ends with an error when its server goes
	return nil
}

// review does with a sidecar's token what istiod does: it asks the API whether that is valid for the audience istio-ca.
func review(api *workload.API, name, file string) error {
	own, err := workload.ReadToken(workload.TokenFile)
	if err != nil {
		return err
	}
	token, err := workload.ReadToken(file)
	if err != nil {
		return err
	}
	_, answer := api.Do(http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", own,
		fmt.Appendf(nil, `{"spec": {"token": %q, "audiences": ["istio-ca"]}}`, token))
	if answer == nil {
		workload.Report(name, workload.Failed)
		return nil
	}
	var verdict struct {
		Status struct {
			Authenticated bool
			Error         string
		}
	}
	if err := json.Unmarshal(answer, &verdict); err != nil {
		return err
	}
	if verdict.Status.Authenticated {
		workload.Report(name, workload.Accepted)
	} else {
		log.Printf("the review failed: %s", verdict.Status.Error)
		workload.Report(name, workload.Rejected)
	}
	return nil
}

func assumeRole(name string) error {
	token, err := workload.ReadToken(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 10 * time.Second}
	response, err := client.PostForm(os.Getenv("AWS_ENDPOINT_URL"), url.Values{
		"Action": {"AssumeRoleWithWebIdentity"}, "Version": {"2011-06-15"},
		"RoleArn": {os.Getenv("AWS_ROLE_ARN")}, "RoleSessionName": {name}, "WebIdentityToken": {token},
	})
	if err != nil {
		log.Print(err)
		workload.Report(name, workload.Failed)
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	outcome := workload.Accepted
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		log.Printf("STS answered %s: %s", response.Status, reason)
		outcome = workload.Rejected
		if response.StatusCode >= http.StatusInternalServerError {
			outcome = workload.Failed
		}
	}
	workload.Report(name, outcome)
	return nil
}
