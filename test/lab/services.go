package lab

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// serviceRoute leads one port of a Service to its ready endpoints.
type serviceRoute struct {
	listener  net.Listener
	endpoints atomic.Pointer[[]string]
}

// routeServices does kube-proxy's work for the Services of kube-system, which is how API servers reach webhooks.
// As there, a port with no ready endpoint refuses connections.
func (l *Lab) routeServices() {
	routes, owned := map[string]*serviceRoute{}, map[string]bool{}
	for sleep(l.ctx, time.Second) {
		wanted, err := l.readyEndpoints()
		if err != nil {
			continue // the API is down, and the routes stay
		}
		for address, route := range routes {
			if len(wanted[address]) == 0 {
				l.fail(route.listener.Close())
				delete(routes, address)
			}
		}
		for address, endpoints := range wanted {
			if ip, _, _ := net.SplitHostPort(address); !owned[ip] {
				owned[ip] = true
				l.fail(l.script(l.ctx, `ip address add "$1/32" dev vpc`, ip))
			}
			if route := routes[address]; route != nil {
				route.endpoints.Store(&endpoints)
			} else if len(endpoints) > 0 {
				if routes[address], err = l.openRoute(address, endpoints); err != nil {
					l.fail(err)
					return
				}
			}
		}
	}
}

func (l *Lab) openRoute(address string, endpoints []string) (*serviceRoute, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	route := &serviceRoute{listener: listener}
	route.endpoints.Store(&endpoints)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = client.Close() }()
				endpoints := *route.endpoints.Load()
				splice(l.ctx, client, endpoints[rand.IntN(len(endpoints))])
			}()
		}
	}()
	return route, nil
}

// readyEndpoints maps the address of each Service's TCP ports to those of its ready pods.
func (l *Lab) readyEndpoints() (map[string][]string, error) {
	ctx, cancel := context.WithTimeout(l.ctx, 10*time.Second)
	defer cancel()
	services, err := l.Client.CoreV1().Services(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	list, err := l.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byPort := endpointsByPort(list.Items)
	ready := map[string][]string{}
	for _, service := range services.Items {
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP && net.ParseIP(service.Spec.ClusterIP) != nil {
				ready[hostPort(service.Spec.ClusterIP, port.Port)] = byPort[servicePort{service.Name, port.Name}]
			}
		}
	}
	return ready, nil
}

type servicePort struct{ service, port string }

func endpointsByPort(list []discoveryv1.EndpointSlice) map[servicePort][]string {
	ready := map[servicePort][]string{}
	for _, slice := range list {
		for _, port := range slice.Ports {
			key := servicePort{slice.Labels[discoveryv1.LabelServiceName], *port.Name}
			for _, endpoint := range slice.Endpoints {
				if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
					ready[key] = append(ready[key], hostPort(endpoint.Addresses[0], *port.Port))
				}
			}
		}
	}
	return ready
}

func hostPort(ip string, port int32) string { return net.JoinHostPort(ip, strconv.Itoa(int(port))) }
