// Package aws tests pkg/oidc against moto behind awsfront, on loopback.
package aws
