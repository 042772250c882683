// Command issuer-migrate changes the service-account issuer of a running kOps
// cluster without a rejected token.
package main

import (
	"os"

	_ "golang.org/x/crypto/x509roots/fallback" // the image has no certificates of its own

	"issuer-migrate/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
