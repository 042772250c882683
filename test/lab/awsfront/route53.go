package awsfront

import (
	"net/http"
	"strings"
)

// parseRoute53 names the calls that list zones and records. Any other has no name, and needs route53:*.
func parseRoute53(c *call) {
	parts := strings.Split(strings.Trim(c.URL.Path, "/"), "/") // VERSION/hostedzone[/ID/rrset]
	switch {
	case c.Method != http.MethodGet || len(parts) < 2 || parts[1] != "hostedzone":
	case len(parts) == 2:
		c.action = "ListHostedZones"
	case len(parts) == 4 && parts[3] == "rrset":
		c.action, c.resource = "ListResourceRecordSets", "arn:"+partitionOf(c.region)+":route53:::hostedzone/"+parts[2]
	}
}
