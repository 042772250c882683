// Command issuer-migrate changes the service-account issuer of a running kOps
// cluster without a rejected token.
package main

import (
	"os"

	"issuer-migrate/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
