// Package probe runs short-lived pods on nodes. The node probe reads the claims
// of the tokens that lie on a node; the sandbox probe shows that the node can
// give a new pod a network.
package probe

import (
	"cmp"
	_ "embed" // for the script
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"issuer-migrate/internal/evidence/claims"
)

//go:embed node.sh
var script string

// The folders of a node that the node probe reads. spec.kubelet.rootDir moves the first.
const (
	PodsFolder = "/var/lib/kubelet/pods"
	CNIFolder  = "/etc/cni/net.d"
)

// Reading is what the node probe found on one node.
type Reading struct {
	// Pods has the tokens in projected volumes, by the UID of their pod.
	Pods map[string][]claims.Claims
	// Copies are the tokens in the CNI configuration folder.
	Copies []Copy
	// Err says why the reading is incomplete. What it does have is true.
	Err error
}

// merge adds another part of the same node.
func (r *Reading) merge(part Reading) {
	if r.Pods == nil {
		r.Pods = map[string][]claims.Claims{}
	}
	maps.Copy(r.Pods, part.Pods)
	for _, found := range part.Copies {
		if !slices.Contains(r.Copies, found) {
			r.Copies = append(r.Copies, found)
		}
	}
	r.Err = cmp.Or(r.Err, part.Err)
}

// Copy is a token in a file on the host.
type Copy struct {
	Path string
	claims.Claims
}

// parse reads the script's output. Its errors never quote a line that they
// don't understand: an image of the user's choice wrote it.
func parse(output string) Reading {
	r := Reading{Pods: map[string][]claims.Claims{}}
	var problems []string
	ended := false
	for line := range strings.Lines(output) {
		kind, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch kind {
		case "end":
			ended = true
		case "elsewhere":
			return Reading{Err: errElsewhere}
		case "error":
			problems = append(problems, strings.Replace(claims.Redact(rest), " CNI", " "+CNIFolder, 1))
		case "pod", "host":
			if err := r.add(kind, rest); err != nil {
				problems = append(problems, err.Error())
			}
		default:
			problems = append(problems, "it printed something unexpected: the probe image must be busybox")
		}
	}
	if !ended {
		problems = append(problems, "its output is cut short")
	}
	if problems = slices.Compact(problems); len(problems) > 0 {
		r.Err = fmt.Errorf("the probe could not read everything: %s", strings.Join(problems[:min(len(problems), 3)], "; "))
	}
	return r
}

func (r *Reading) add(kind, line string) error {
	place, payload, _ := strings.Cut(line, " ")
	var kid string
	if !strings.HasPrefix(payload, "{") {
		kid, payload, _ = strings.Cut(payload, " ")
	}
	c, err := claims.Parse([]byte(payload))
	if err != nil {
		return errors.New("it printed claims that are not a token's")
	}
	if c = c.WithKID(kid); kind == "host" {
		if found := (Copy{path.Join(CNIFolder, place), c}); !slices.Contains(r.Copies, found) {
			r.Copies = append(r.Copies, found)
		}
	} else {
		r.Pods[place] = append(r.Pods[place], c)
	}
	return nil
}
