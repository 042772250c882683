package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"issuer-migrate/test/lab/workload"
)

// plugin answers one call of the container runtime, and returns the exit code.
func plugin(command string) int {
	switch command {
	case "VERSION":
		fmt.Println(`{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"]}`)
	case "ADD":
		result, err := add()
		if err != nil {
			fmt.Printf(`{"cniVersion": "0.3.1", "code": 999, "msg": %q}`, "error getting ClusterInformation: "+err.Error())
			return 1
		}
		fmt.Printf("%s\n", result)
	}
	return 0
}

// add passes on the previous plugin's result if the API accepts the token on the host.
func add() (json.RawMessage, error) {
	var config struct{ PrevResult json.RawMessage }
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return nil, err
	}
	kubeconfig, err := os.ReadFile(kubeconfigFile)
	if err != nil {
		return nil, err
	}
	fields := regexp.MustCompile(`(?s)server: (\S+).*certificate-authority-data: "(\S+)".*token: (\S+)`).FindStringSubmatch(string(kubeconfig))
	if fields == nil {
		return nil, errors.New(kubeconfigFile + " lacks a server, a CA or a token")
	}
	ca, err := base64.StdEncoding.DecodeString(fields[2])
	if err != nil {
		return nil, err
	}
	api := workload.New("calico-cni", fields[1], ca)
	for range 10 {
		switch api.Ping(fields[3]) {
		case workload.Accepted:
			return config.PrevResult, nil
		case workload.Rejected:
			return nil, errUnauthorized
		case workload.Failed:
			time.Sleep(200 * time.Millisecond)
		}
	}
	return nil, errors.New("the API server doesn't answer")
}
