package port

import (
	"errors"
	"net"
	"strconv"
	"syscall"
	"testing"
)

const loopback = "127.0.0.1"

func reserve(t *testing.T) int {
	t.Helper()
	port, release, err := Reserve(loopback)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return port
}

// listen opens and closes a listener, as a server that starts and stops does, and returns its port.
func listen(t *testing.T, port int) int {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(port)))
	if err != nil {
		t.Fatal(err)
	}
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	return listener.Addr().(*net.TCPAddr).Port
}

// Linux picks among some 7,000 ports at random, so without reservations about 28 of these would collide.
func TestAReservedPortGoesToNobodyElse(t *testing.T) {
	reserved := map[int]bool{}
	for range 200 {
		port := reserve(t)
		if reserved[port] {
			t.Fatalf("port %d was reserved twice", port)
		}
		reserved[port] = true
		listen(t, port) // it outlasts a server, which may be restarted
	}
	for range 1000 {
		if port := listen(t, 0); reserved[port] {
			t.Fatalf("port %d went to another listener", port)
		}
	}
}

func TestAReservedPortRefusesConnections(t *testing.T) {
	_, err := net.Dial("tcp", net.JoinHostPort(loopback, strconv.Itoa(reserve(t))))
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}
