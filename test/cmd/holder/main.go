// Command holder stands in for programs that keep a token somewhere other than
// the file that kubelet renews. Each gets its token once, and then calls the API with it for good.
// Only a minted token is replaced, at half of its life.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"issuer-migrate/test/lab/workload"
)

const mintedLife = 2 * time.Hour

func main() {
	name := flag.String("name", "holder", "the name to count under")
	copyTo := flag.String("copy-to", "", "write the pod's token to this kubeconfig, as thin multus does")
	mintFor := flag.String("mint-for", "", "mint and cache a token of this account in the namespace, as kapp-controller does")
	kubeconfig := flag.String("kubeconfig", "", "take the token from this kubeconfig")
	flag.Parse()

	api, err := workload.InCluster(*name)
	if err != nil {
		log.Fatal(err)
	}
	var token string
	var minted time.Time
	err = workload.Every(time.Second, func() (err error) {
		if *mintFor != "" && time.Since(minted) > mintedLife/2 {
			token = ""
		}
		switch {
		case token != "":
			api.Ping(token)
		case *copyTo != "":
			token, err = copyOwn(*copyTo)
		case *mintFor != "":
			token, err = mint(api, *mintFor)
			minted = time.Now()
		default:
			token, err = fromKubeconfig(*kubeconfig)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

func copyOwn(path string) (string, error) {
	token, err := workload.ReadToken(workload.TokenFile)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return token, os.WriteFile(path, fmt.Appendf(nil, "kind: Config\nusers:\n- name: multus\n  user:\n    token: %q\n", token), 0o600)
}

// mint returns no token, and no error, if the API gave none this time.
func mint(api *workload.API, account string) (string, error) {
	own, err := workload.ReadToken(workload.TokenFile)
	if err != nil {
		return "", err
	}
	namespace, err := os.ReadFile(filepath.Join(filepath.Dir(workload.TokenFile), "namespace"))
	if err != nil {
		return "", err
	}
	path := fmt.Sprintf("/api/v1/namespaces/%s/serviceaccounts/%s/token", namespace, account)
	_, answer := api.Do(http.MethodPost, path, own, fmt.Appendf(nil, `{"spec": {"expirationSeconds": %.0f}}`, mintedLife.Seconds()))
	if answer == nil {
		return "", nil
	}
	var request struct{ Status struct{ Token string } }
	err = json.Unmarshal(answer, &request)
	return request.Status.Token, err
}

func fromKubeconfig(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`token: (\S+)`).FindSubmatch(text)
	if match == nil {
		return "", errors.New(path + " has no token")
	}
	return string(match[1]), nil
}
