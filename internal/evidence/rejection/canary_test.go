package rejection

import (
	"math/rand/v2"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

// counted is a reading of a server whose process started at second started.
func counted(server string, started, at int, attempts, errors float64) issuer.Counters {
	return issuer.Counters{Server: server, Node: server, Started: time.Unix(int64(started), 0), At: time.Unix(int64(at), 0), Attempts: attempts, Errors: errors}
}

func TestCanary(t *testing.T) {
	type readings = []issuer.Counters
	from := readings{counted("a", 0, 1000, 9000, 500), counted("b", 0, 1000, 9000, 500)}
	quietB := counted("b", 0, 1010, 9100, 500)
	for name, c := range map[string]struct {
		before  float64
		to      readings
		dropped []string
		want    issuer.Result
	}{
		"no errors":                             {0, readings{counted("a", 0, 1010, 9100, 500), quietB}, []string{"a"}, issuer.Pass},
		"two strays":                            {0, readings{counted("a", 0, 1010, 9100, 502), quietB}, []string{"a"}, issuer.Warn},
		"a client refused three times":          {0, readings{counted("a", 0, 1010, 9100, 503), quietB}, []string{"a"}, issuer.Fail},
		"the same, spread over servers":         {0, readings{counted("a", 0, 1010, 9100, 502), counted("b", 0, 1010, 9100, 501)}, []string{"a", "b"}, issuer.Fail},
		"errors outweigh little traffic":        {0, readings{counted("a", 0, 1010, 9005, 505), quietB}, []string{"a"}, issuer.Fail},
		"a rise where OLD is still accepted":    {0, readings{counted("a", 0, 1010, 9100, 500), counted("b", 0, 1010, 9100, 590)}, []string{"a"}, issuer.Pass},
		"the background moved to the canary":    {5, readings{counted("a", 0, 1010, 9100, 550), quietB}, []string{"a"}, issuer.Warn},
		"a background too low to hide a client": {0.01, readings{counted("a", 0, 1600, 19000, 506), counted("b", 0, 1600, 19000, 500)}, []string{"a"}, issuer.Pass},
		"as much again as the background":       {5, readings{counted("a", 0, 1010, 9100, 560), counted("b", 0, 1010, 9100, 550)}, []string{"a"}, issuer.Fail},
		"a new server counts from zero":         {0, readings{counted("c", 1000, 1010, 100, 4), quietB}, []string{"c"}, issuer.Fail},
		"so does one that restarted":            {0, readings{counted("a", 1001, 1010, 9100, 500), quietB}, []string{"a"}, issuer.Fail},
		"and one whose counter fell":            {0, readings{counted("a", 0, 1010, 9100, 499), quietB}, []string{"a"}, issuer.Fail},
		"a start time that wobbles":             {0, readings{counted("a", 1, 1010, 9100, 500), quietB}, []string{"a"}, issuer.Pass},
		"the clients are elsewhere":             {0, readings{counted("a", 0, 1010, 9040, 500), quietB}, []string{"a"}, issuer.Warn},
		"hardly any traffic at all":             {0, readings{counted("a", 0, 1010, 9005, 500)}, []string{"a"}, issuer.Warn},
		"a canary without a reading":            {0, readings{quietB}, []string{"a", "b"}, issuer.Unknown},
		"no canary":                             {0, readings{quietB}, nil, issuer.Unknown},
	} {
		if got := (Watch{Rate: c.before, From: from, To: c.to, Dropped: c.dropped}).Judge(); got.ID != "drop.canary" || got.Result != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

// arrivals draws the number of independent events where mean are due.
func arrivals(random *rand.Rand, mean float64) (n float64) {
	for at := random.ExpFloat64(); at < mean; at += random.ExpFloat64() {
		n++
	}
	return n
}

// The earlier rate is estimated too, from a random hour.
func TestCanaryAgainstARandomBackground(t *testing.T) {
	const hour, runs = 3600, 2000
	random := rand.New(rand.NewPCG(1, 2))
	trips := func(background, client float64, soak int) (n int) {
		for range runs {
			from := []issuer.Counters{counted("a", 0, hour, 1e6, arrivals(random, background*hour))}
			to := []issuer.Counters{counted("a", 0, hour+soak, 2e6, from[0].Errors+arrivals(random, (background+client)*float64(soak)))}
			if (Watch{Rate: Rate(nil, from, nil), From: from, To: to, Dropped: []string{"a"}}).Judge().Blocks() {
				n++
			}
		}
		return n
	}
	for _, background := range []float64{0.01, 0.1, 1} {
		for _, soak := range []int{10, 60, 600} {
			if n := trips(background, 0, soak); n > 1 {
				t.Errorf("%g errors a second tripped it %d times in %d soaks of %d s", background, n, runs, soak)
			}
		}
		if n := trips(background, background/2+0.1, 600); n < runs*9/10 {
			t.Errorf("a refused client on top of %g errors a second tripped it only %d times in %d", background, n, runs)
		}
	}
}
