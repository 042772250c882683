package apiserver

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/pkg/issuer"
)

// flags is what a mirror pod claims. It shows a file on the node, and can lag or outlive the process.
type flags struct {
	issuers    issuer.Issuers
	audiences  []string
	advertised string
	port       int
	settings   Settings
}

func parseFlags(pod *corev1.Pod) flags {
	f := flags{port: 6443, settings: Settings{LongestWatch: DefaultLongestWatch}}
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
		case "--audit-log-path":
			f.settings.AuditLog = value
		case "--audit-policy-file":
			f.settings.AuditPolicy = value
		case "--audit-log-format":
			f.settings.AuditFormat = value
		case "--audit-log-mode":
			f.settings.AuditMode = value
		case "--min-request-timeout":
			// With 0 a watch has no end, for which a year stands.
			if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
				f.settings.LongestWatch = cmp.Or(2*time.Duration(seconds)*time.Second, 365*24*time.Hour)
			}
		case "--secure-port":
			if port, err := strconv.Atoi(value); err == nil {
				f.port = port
			}
		}
	}
	return f
}
