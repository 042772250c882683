package rejection

import (
	"math"
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
)

const (
	// bootSeconds is the start of a server's life whose errors are put down to its start.
	bootSeconds = 120
	// burstSeconds is the longest that one burst lasts.
	burstSeconds = 60
	// maxGuessedBoot bounds the errors that are put down to a start which no log shows.
	maxGuessedBoot = 50
)

// Noise is how unevenly a cluster's authentication errors came before an issuer was removed.
type Noise struct {
	// Burst is the most errors in a minute beyond the usual rate. Boot is the most that a server had as it started.
	Burst float64 `json:"burst,omitempty"`
	Boot  float64 `json:"boot,omitempty"`
	// Logged is true if the servers' logs were read. The rest needs them.
	Logged bool `json:"logged,omitempty"`
	// DeadRate is the part of the usual rate that came from expired or invalidated tokens.
	DeadRate float64 `json:"deadRate,omitempty"`
	// BusyRate and BootBusy count, per second and at a start, the 10-second slots that had any error.
	BusyRate float64 `json:"busyRate,omitempty"`
	BootBusy float64 `json:"bootBusy,omitempty"`
}

// Measure returns the cluster's errors per second, and how unevenly they come,
// from two readings before a removal. The servers' lives so far are the control:
// they began in an earlier roll, in which no issuer was removed.
func Measure(first, second []issuer.Counters, logs ServerLogs) (rate float64, noise Noise) {
	recent := trafficOf(first, second, logs)
	if recent.unlogged > 0 {
		return measureCounters(recent, trafficOf(nil, second, logs), second)
	}
	noise.Logged = true
	past := historyOf(second, logs, &noise)
	var sum Causes
	busy := map[int64]float64{}
	for at, c := range past.errors {
		sum.Dead, sum.Unexplained = sum.Dead+c.Dead, sum.Unexplained+c.Unexplained
		busy[at/slotSeconds] = max(busy[at/slotSeconds], min(c.Dead+c.Unexplained, past.weight(at)))
	}
	for _, weight := range busy {
		noise.BusyRate += weight / past.seconds
	}
	// A rate from a few occasions may be well short of the truth.
	doubt := 1 + 1.5/math.Sqrt(max(1, float64(len(busy))))
	noise.BusyRate = min(doubt*noise.BusyRate, 1.0/slotSeconds)
	noise.DeadRate = sum.Dead / past.seconds
	lifeRate := (sum.Dead + sum.Unexplained) / past.seconds
	rate = max(recent.errorRate, doubt*lifeRate)
	for at := range past.errors {
		burst := 0.0
		for offset := range int64(burstSeconds) {
			burst += past.errors[at+offset].Dead + past.errors[at+offset].Unexplained
		}
		noise.Burst = max(noise.Burst, burst-rate*burstSeconds)
	}
	return rate, noise
}

// history is the errors of the whole cluster, as far as the logs of the present servers tell.
type history struct {
	errors  map[int64]Causes
	seconds float64
	// starts has the second from which each server's log counts.
	starts []int64
}

// weight is how many servers each log stands for at a time: those that ran then, beside the oldest, are gone.
func (h history) weight(at int64) float64 {
	logging := 0.0
	for _, start := range h.starts {
		if start <= at {
			logging++
		}
	}
	return float64(len(h.starts)) / max(1, logging)
}

// historyOf leaves out what every server had as it started, and notes the worst start in noise.
func historyOf(reading []issuer.Counters, logs ServerLogs, noise *Noise) history {
	h := history{errors: map[int64]Causes{}, seconds: burstSeconds}
	boots := make([]float64, len(reading))
	for i, server := range reading {
		log, born := logs[server.Server], server.Started.Unix()
		h.starts = append(h.starts, max(born, log.Since.Unix()))
		h.seconds = max(h.seconds, float64(server.At.Unix()-h.starts[i]))
		busy := map[int64]bool{}
		for at, c := range log.Seconds {
			if born <= at && at < born+bootSeconds && c.Dead+c.Unexplained > 0 {
				boots[i], busy[at/slotSeconds] = boots[i]+c.Dead+c.Unexplained, true
			}
		}
		all := log.between(born, server.At.Unix())
		unseen := max(0, server.Errors-all.Unrelated-all.Dead-all.Unexplained) // the log may have been rotated since
		noise.Boot = max(noise.Boot, boots[i]+min(unseen, maxGuessedBoot))
		noise.BootBusy = max(noise.BootBusy, float64(len(busy)))
	}
	for i, server := range reading {
		born := server.Started.Unix()
		// On a server that is still starting, nothing tells its start from its life.
		settled := server.At.Unix() >= born+bootSeconds+burstSeconds || len(reading) > 1 && h.seconds >= bootSeconds+burstSeconds
		for at, c := range logs[server.Server].Seconds {
			if at < born || at > server.At.Unix() || c.Dead+c.Unexplained == 0 {
				continue
			}
			weight := h.weight(at)
			if settled && at < born+bootSeconds {
				weight *= 1 - slices.Min(boots)/boots[i]
			}
			if sum := h.errors[at]; weight > 0 {
				h.errors[at] = Causes{Dead: sum.Dead + weight*c.Dead, Unexplained: sum.Unexplained + weight*c.Unexplained}
			}
		}
	}
	return h
}

// measureCounters does without logs, so it can't tell when in a server's life its errors came.
//
// A short window can miss rare errors which a long soak would then trip on, so
// the average over the servers' lives counts too. On young servers that has the errors
// of every pod that was evicted, and counts only up to what the window could have missed.
func measureCounters(recent, life traffic, reading []issuer.Counters) (rate float64, noise Noise) {
	const burstPeriod = 600 // seconds; a burst that comes less often is not allowed for
	rate = max(recent.errorRate, min(life.errorRate, 2/recent.seconds))
	if life.seconds > time.Hour.Seconds() {
		rate = max(rate, life.errorRate)
	}
	noise.Burst = min(life.Unexplained, max(0, life.errorRate-recent.errorRate)*burstPeriod)
	noise.Boot = maxGuessedBoot
	for _, server := range reading {
		share := recent.errorRate * server.At.Sub(server.Started).Seconds() / float64(len(reading))
		noise.Boot = min(noise.Boot, max(0, server.Errors-share))
	}
	return rate, noise
}
