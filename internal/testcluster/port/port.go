// Package port reserves loopback ports for the servers that tests start as processes.
package port

import (
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
)

// Reserve returns a port of an IPv4 address, which the system gives to nobody else until
// release is called. A port that is merely free can go to another test, or to an outgoing
// connection, in the seconds that a server takes to start or restart.
//
// The reservation is a socket that never listens, so connections are refused while no server
// runs. Linux lets a server with SO_REUSEADDR, as Go's and Python's have, listen beside it.
// Other systems don't, and there the port is merely free.
func Reserve(address string) (port int, release func(), err error) {
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return 0, nil, err
	}
	syscall.ForkLock.RLock() // no child may inherit it
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, nil, fmt.Errorf("reserving a port of %s: %w", address, err)
	}
	release = sync.OnceFunc(func() { _ = syscall.Close(fd) })
	if port, err = bind(fd, ip); err != nil {
		release()
		return 0, nil, fmt.Errorf("reserving a port of %s: %w", address, err)
	}
	if runtime.GOOS != "linux" {
		release()
	}
	return port, release, nil
}

func bind(fd int, ip netip.Addr) (port int, err error) {
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: ip.As4()}); err != nil {
		return 0, err
	}
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	bound, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return bound.(*syscall.SockaddrInet4).Port, nil
}
