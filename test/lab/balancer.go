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

// startBalancer spreads TCP connections to the API's own address and to its Service over the servers.
func (l *Lab) startBalancer(ctx context.Context) error {
	if !l.options.DNS {
		if err := l.findLoadBalancer(ctx); err != nil {
			return err
		}
	}
	return errors.Join(
		l.forward(balancerIP+":443", func(net.Conn) *target { return l.publicBackend() }),
		l.forward(serviceIP+":443", l.serviceBackend),
		l.forward(balancerIP+":"+internalPort, l.awaitServer))
}

func (l *Lab) publicBackend() *target {
	if l.options.DNS {
		return pickServer(l.all())
	}
	return l.nlb.pick()
}

// KeepCallsLocal leads the calls of a server's own pods to that server alone, as kube-proxy does by chance for a
// client that keeps its connection. An empty id ends that.
func (l *Lab) KeepCallsLocal(id string) { l.local.Store(l.machine(id)) }

func (l *Lab) serviceBackend(client net.Conn) *target {
	source := client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	if m := l.local.Load(); m != nil && (source.String() == m.IP || netip.MustParsePrefix(m.podCIDR()).Contains(source)) {
		return pickServer([]*machine{m})
	}
	return pickServer(l.all())
}

func pickServer(machines []*machine) *target {
	up := slices.DeleteFunc(machines, func(m *machine) bool { return !m.isServing() })
	if len(up) == 0 {
		return nil
	}
	return direct(up[rand.IntN(len(up))])
}

func (l *Lab) awaitServer(client net.Conn) *target {
	ip := client.RemoteAddr().(*net.TCPAddr).IP.String()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		t := l.publicBackend()
		own := slices.DeleteFunc(l.all(), func(m *machine) bool { return m.IP != ip || m.Role == RoleNode || m.alive.Err() != nil })
		if len(own) > 0 {
			t = pickServer(own)
		}
		if t != nil {
			return t
		}
	}
	return nil
}

func (l *Lab) forward(address string, pick func(client net.Conn) *target) error {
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
				if t := pick(client); t != nil {
					relay(client, t)
				}
			}()
		}
	}()
	return nil
}

// relay copies both ways until either side closes, the machine dies or the route goes. A dead machine doesn't answer.
func relay(client net.Conn, t *target) {
	if t.alive.Err() != nil {
		<-t.routed.Done()
		return
	}
	ctx, cancel := context.WithCancel(t.alive)
	defer cancel()
	defer context.AfterFunc(t.routed, cancel)()
	splice(ctx, client, t.IP+":443")
}

// splice connects the client to an address, until either side closes or the context ends.
func splice(ctx context.Context, client net.Conn, address string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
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
