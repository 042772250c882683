package probe

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// allPods is the pattern for every UID, and quarters split it up.
const allPods = "*"

var quarters = []string{"[0-3]*", "[4-7]*", "[89ab]*", "[!0-9ab]*"}

// read reads one node, wherever its kubelet keeps its pods, and whether or not it has room for one more.
func (p pass) read(ctx context.Context, node string) Reading {
	readFolder := func(folder string) Reading {
		return readInParts(func(uids string) (string, error) { return p.run(ctx, p.nodeProbe(node, p.requests, folder, uids)) })
	}
	reading := readFolder(PodsFolder)
	if errors.Is(reading.Err, errElsewhere) {
		if folder, err := p.findPodsFolder(ctx, node); err != nil {
			reading.Err = fmt.Errorf("%w, which was not found: %w", errElsewhere, err)
		} else {
			reading = readFolder(folder)
		}
	}
	if full := reading.Err; errors.Is(full, ErrFull) {
		if reading = p.readFullNode(ctx, node); reading.Err != nil {
			reading.Err = fmt.Errorf("%w, and %w", full, reading.Err)
		}
	}
	return reading
}

// readInParts runs the script for all pods or, if that output is too long to get, for a quarter of them at a time.
func readInParts(run func(uids string) (output string, err error)) (reading Reading) {
	read := func(uids string) Reading {
		output, err := run(uids)
		if err != nil {
			return Reading{Err: err}
		}
		return parse(output)
	}
	if whole := read(allPods); !errors.Is(whole.Err, errTooLong) {
		return whole
	}
	for _, uids := range quarters {
		reading.merge(read(uids))
	}
	return reading
}

// findPodsFolder needn't be trusted: the node probe sees for itself whether it is in that folder.
func (p pass) findPodsFolder(ctx context.Context, node string) (string, error) {
	line, err := p.run(ctx, p.locator(node, p.requests))
	if err != nil {
		return "", err
	}
	before, _, found := strings.Cut(line, locatorVolume)
	_, own, _ := strings.Cut(before, " ")
	if !found || !path.IsAbs(own) {
		return "", errors.New("the host's mount table doesn't show it")
	}
	return path.Dir(own), nil
}

// output returns what a container that has run the script printed. With isolateMasters a
// kubelet serves no logs, which leaves the packed copy in the termination message.
func (r Runner) output(ctx context.Context, pod *corev1.Pod, container, message string) (output string, final bool, err error) {
	log, err := r.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, LimitBytes: ptr.To[int64](maxOutput)}).DoRaw(ctx)
	switch {
	case apierrors.IsMethodNotSupported(err):
		output, err = unpack(message)
		return output, true, err
	case err != nil:
		return "", apierrors.IsForbidden(err), fmt.Errorf("reading the probe's log: %w", err)
	}
	return string(log), true, nil
}

// unpack fails for a message that kubelet has cut down to its last 4 KiB.
func unpack(message string) (string, error) {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(message)))
	if err != nil {
		return "", errTooLong
	}
	output, err := io.ReadAll(io.LimitReader(reader, maxOutput))
	if err != nil {
		return "", errTooLong
	}
	return string(output), nil
}
