// Package driver tests the product's kops driver with the real kops, against
// emulated AWS on loopback. It needs no lab: no instance ever boots.
package driver
