package apiserver

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/pkg/issuer"
)

// flags is what a mirror pod claims. It shows a file on the node, and can lag or outlive the process.
type flags struct {
	issuers    issuer.Issuers
	audiences  []string
	advertised string
	port       int
}

func parseFlags(pod *corev1.Pod) flags {
	f := flags{port: 6443}
	containers := pod.Spec.Containers
	if len(containers) == 0 {
		return f
	}
	container := containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "kube-apiserver" }))]
	words := slices.Concat(container.Command, container.Args)
	if len(words) > 2 && words[1] == "-c" { // a shell, as old releases of kOps had it
		words = strings.Fields(words[2])
	}
	for i, word := range words {
		name, value, joined := strings.Cut(word, "=")
		if !joined {
			value = at(words, i+1)
		}
		switch strings.ReplaceAll(name, "_", "-") {
		case "--service-account-issuer":
			f.issuers = append(f.issuers, value)
		case "--api-audiences":
			f.audiences = append(f.audiences, strings.Split(value, ",")...)
		case "--advertise-address":
			f.advertised = value
		case "--secure-port":
			if port, err := strconv.Atoi(value); err == nil {
				f.port = port
			}
		}
	}
	return f
}
