// Command addon stands in for the program in a container of one of kOps' add-ons. It answers the container's
// health checks, and calls the API as client-go does: with whatever token is in its file. It can call AWS as well.
package main

import (
	"errors"
	"flag"
	"log"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"issuer-migrate/test/lab/workload"
)

// recovery is how long a fragile program stays unhealthy after a rejection.
const recovery = 30 * time.Second

func main() {
	name := flag.String("name", "", "the name to count under; with none, it makes no request")
	every := flag.Duration("every", 5*time.Second, "the time between requests")
	fragile := flag.Bool("fragile", false, "as calico-kube-controllers: exit if the token is rejected at start, and later fail the health checks")
	exit := flag.Bool("exit", false, "exit at once, as an init container")
	endpoint := flag.String("aws", "", "also call AWS at this `URL` every second, as the add-on of that name does")
	instanceRole := flag.String("instance-role", "", "the `file` with the credentials of the machine's role")
	var ports []string
	flag.Func("port", "answer health checks on this `port`; repeatable", func(port string) error {
		ports = append(ports, port)
		return nil
	})
	var loops []*loop
	flag.Func("mint", "as the cloud controller: also call with a token minted for this `account` of kube-system; repeatable", func(account string) error {
		loops = append(loops, &loop{account: account})
		return nil
	})
	flag.Parse()
	if *exit {
		return
	}
	var calls sync.WaitGroup
	if *endpoint != "" {
		calls.Go(func() { check(callAWS(*name, *endpoint, *instanceRole)) })
	}
	a := addon{name: *name, fragile: *fragile, loops: loops}
	check(a.run(ports, *every))
	calls.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type addon struct {
	name         string
	fragile      bool
	loops        []*loop
	lastRejected atomic.Int64 // Unix time
}

func (a *addon) run(ports []string, every time.Duration) error {
	step := func() error { return nil }
	if a.name != "" {
		api, err := workload.InCluster(a.name)
		if err != nil {
			return err
		}
		step = func() error { return a.call(api) }
	}
	if a.fragile {
		if err := a.startUp(step); err != nil {
			return err
		}
	}
	for _, port := range ports {
		server := http.Server{Addr: ":" + port, Handler: a, ReadHeaderTimeout: time.Minute}
		go func() { log.Fatal(server.ListenAndServe()) }()
	}
	return workload.Every(every, step)
}

// startUp makes many requests, so that it meets every API server.
func (a *addon) startUp(step func() error) error {
	for range 20 {
		if err := step(); err != nil {
			return err
		}
		if !a.healthy() {
			return errors.New("initializing the datastore: connection is unauthorized: Unauthorized")
		}
	}
	return nil
}

func (a *addon) call(api *workload.API) error {
	token, err := workload.ReadToken(workload.TokenFile)
	if err != nil {
		return err
	}
	if api.Ping(token) == workload.Rejected {
		a.lastRejected.Store(time.Now().Unix())
	}
	for _, l := range a.loops {
		if err := l.call(api, token); err != nil {
			return err
		}
	}
	return nil
}

func (a *addon) healthy() bool {
	return !a.fragile || time.Since(time.Unix(a.lastRejected.Load(), 0)) > recovery
}

func (a *addon) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if !a.healthy() {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
