package lab

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"
)

// internalURL is the API for kubelets and controllers. It leads a machine with an API server to its own,
// as 127.0.0.1 does on kOps. It waits for a server rather than refuse, which spares each boot a long back-off.
const (
	internalPort = "6443"
	internalURL  = "https://api.internal." + ClusterName + ":" + internalPort
)

// startBalancer spreads TCP connections to the API's names and to its Service over the servers that are up.
func (l *Lab) startBalancer(context.Context) error {
	anyServer := func(net.Conn) *machine { return pickServer(l.all()) }
	return errors.Join(
		l.forward(balancerIP+":443", anyServer),
		l.forward(serviceIP+":443", l.serviceBackend),
		l.forward(balancerIP+":"+internalPort, l.awaitServer))
}

// KeepCallsLocal leads the calls of a server's own pods to that server alone, as kube-proxy does by chance for a
// client that keeps its connection. An empty id ends that.
func (l *Lab) KeepCallsLocal(id string) { l.local.Store(l.machine(id)) }

func (l *Lab) serviceBackend(client net.Conn) *machine {
	source := client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	if m := l.local.Load(); m != nil && (source.String() == m.IP || netip.MustParsePrefix(m.podCIDR()).Contains(source)) {
		return pickServer([]*machine{m})
	}
	return pickServer(l.all())
}

func pickServer(machines []*machine) *machine {
	up := slices.DeleteFunc(machines, func(m *machine) bool { return !m.isServing() })
	if len(up) == 0 {
		return nil
	}
	return up[rand.IntN(len(up))]
}

func (l *Lab) awaitServer(client net.Conn) *machine {
	ip := client.RemoteAddr().(*net.TCPAddr).IP.String()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		candidates := l.all()
		if own := slices.IndexFunc(candidates, func(m *machine) bool { return m.IP == ip && m.Role != RoleNode && m.alive.Err() == nil }); own >= 0 {
			candidates = candidates[own : own+1]
		}
		if m := pickServer(candidates); m != nil {
			return m
		}
	}
	return nil
}

func (l *Lab) forward(address string, pick func(client net.Conn) *machine) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				l.fail(err)
				return
			}
			go func() {
				defer func() { _ = client.Close() }()
				if m := pick(client); m != nil {
					relay(client, m)
				}
			}()
		}
	}()
	return nil
}

// relay copies both ways until either side closes or the machine dies.
func relay(client net.Conn, m *machine) {
	ctx, cancel := context.WithCancel(m.alive)
	defer cancel()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", m.IP+":443")
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		cancel()
	}
	go pipe(server, client)
	go pipe(client, server)
	<-ctx.Done()
}
