package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"issuer-migrate/internal/waiverfile"
	"issuer-migrate/pkg/issuer"
)

// waiverFlags are the ways to give waivers.
type waiverFlags struct {
	waive        []string
	reason, file string
}

func (w *waiverFlags) addWaive(f *pflag.FlagSet) {
	f.StringArrayVar(&w.waive, "waive", nil, "lift a `check` for one stage: ID, or ID=NAMESPACE/NAME for some findings, where * matches any name; repeatable")
	f.StringVar(&w.reason, "reason", "", "the `text` that says why, recorded with each --waive")
	f.StringVar(&w.file, "waiver-file", "", "a YAML `file` of waivers, each with its reason")
}

func (w *waiverFlags) parseWaivers() ([]issuer.Waiver, error) {
	if w.reason != "" && len(w.waive) == 0 {
		return nil, errors.New("--reason goes with --waive, and there is none")
	}
	if err := waiverfile.CheckReason(w.reason); err != nil {
		return nil, fmt.Errorf("--reason: %w", err)
	}
	var waivers []issuer.Waiver
	for _, text := range w.waive {
		waiver, err := issuer.ParseWaiver(text)
		if err != nil {
			return nil, fmt.Errorf("--waive: %w", err)
		}
		waiver.Reason = w.reason
		waivers = append(waivers, waiver)
	}
	if w.file == "" {
		return waivers, nil
	}
	listed, err := waiverfile.Read(w.file)
	if err != nil {
		return nil, fmt.Errorf("--waiver-file: %w", err)
	}
	return append(waivers, listed...), nil
}
