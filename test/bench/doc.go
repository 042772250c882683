// Package bench measures `issuer-migrate tokens` beside `kubectl get pods` on a
// real API server that holds a large cluster's objects. Run it with `make bench`.
package bench
