package apiserver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"
)

// DefaultLongestWatch is Settings.LongestWatch of a server without --min-request-timeout.
const DefaultLongestWatch = time.Hour

// Settings is what a server's flags say about the evidence that it gives.
type Settings struct {
	// LongestWatch is how long it keeps a watch that asks for no time-out: twice --min-request-timeout.
	LongestWatch time.Duration
	// AuditLog and AuditPolicy are paths, which kOps makes the same on the machine and in the container.
	AuditLog, AuditPolicy string
	// AuditFormat and AuditMode are empty for the defaults, json and blocking.
	AuditFormat, AuditMode string
}

// Settings returns those of each server that has a mirror pod, by server ID.
func (f *Fleet) Settings(ctx context.Context) (map[string]Settings, error) {
	c, err := f.census(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]Settings{}
	for _, in := range c.instances() {
		if in.pod != nil {
			all[in.id()] = in.flags.settings
		}
	}
	return all, nil
}

// Audits reports whether the server writes an audit log.
func (s Settings) Audits() bool {
	return s.AuditLog != "" && s.AuditPolicy != ""
}

// Unreadable says why NodeLogs can't give the server's audit log, or returns nil.
func (s Settings) Unreadable() error {
	switch {
	case !s.Audits():
		return errors.New("it keeps none")
	case s.AuditLog == "-":
		return errors.New("it goes to standard output")
	case !strings.HasPrefix(path.Clean(s.AuditLog), LogFolder+"/"):
		return fmt.Errorf("it is at %s, and kubelet serves only %s", s.AuditLog, LogFolder)
	case s.AuditFormat != "" && s.AuditFormat != "json":
		return fmt.Errorf("its format is %s, which names no token", s.AuditFormat)
	}
	return nil
}
