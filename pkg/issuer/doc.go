// Package issuer holds the reasoning behind a migration, free of any I/O: the
// stages, the safety rule, the planner, and the types that the other packages
// exchange.
//
// Throughout, OLD is the service-account issuer in use and NEW the target.
package issuer
