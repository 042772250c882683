package apiserver

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"issuer-migrate/pkg/issuer"
)

const (
	metricAttempts = "authentication_attempts"
	metricStale    = "serviceaccount_stale_tokens_total"
	metricStarted  = "process_start_time_seconds"
)

var metricNames = []string{metricAttempts, metricStale, metricStarted}

// Counters reads the server's authentication metrics. It leaves Server and Node empty.
func (l *Link) Counters(ctx context.Context) (issuer.Counters, error) {
	response, err := l.get(ctx, "/metrics")
	if err != nil {
		return issuer.Counters{}, err
	}
	defer func() { _ = response.Body.Close() }()
	counters, err := parseCounters(response.Body)
	if err != nil {
		return issuer.Counters{}, fmt.Errorf("reading /metrics: %w", err)
	}
	if counters.At, err = http.ParseTime(response.Header.Get("Date")); err != nil {
		return issuer.Counters{}, errors.New("/metrics came without a usable Date header")
	}
	return counters, nil
}

// parseCounters parses only the lines that it needs, out of many megabytes.
func parseCounters(r io.Reader) (issuer.Counters, error) {
	var wanted bytes.Buffer
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxDocument)
	for lines.Scan() {
		if slices.ContainsFunc(metricNames, func(name string) bool { return bytes.HasPrefix(lines.Bytes(), []byte(name)) }) {
			wanted.Write(lines.Bytes())
			wanted.WriteByte('\n')
		}
	}
	if err := lines.Err(); err != nil {
		return issuer.Counters{}, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return issuer.Counters{}, err
	}
	// A counter that is switched off must not pass for one that stands still.
	for _, name := range metricNames {
		if len(families[name].GetMetric()) == 0 {
			return issuer.Counters{}, fmt.Errorf("the metric %s is missing: take it out of --disabled-metrics", name)
		}
	}
	counters := issuer.Counters{
		Started: time.UnixMilli(int64(1000 * families[metricStarted].GetMetric()[0].GetUntyped().GetValue())).UTC(),
		Stale:   families[metricStale].GetMetric()[0].GetUntyped().GetValue(),
	}
	for _, metric := range families[metricAttempts].GetMetric() {
		value := metric.GetUntyped().GetValue()
		counters.Attempts += value
		for _, label := range metric.GetLabel() {
			if label.GetName() == "result" && label.GetValue() == "error" {
				counters.Errors += value
			}
		}
	}
	return counters, nil
}
