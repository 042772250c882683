package lab

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// instanceRoleFile has the credentials that a real machine's pods would get from the metadata service. The lab has none.
const instanceRoleFile = "/etc/lab/instance-role"

// awsContainers maps the add-ons to which kOps gives roles to their containers that call AWS.
var awsContainers = map[string]string{
	cloudController:                cloudController,
	"aws-node-termination-handler": "aws-node-termination-handler",
	"dns-controller":               "dns-controller",
	"ebs-csi-controller":           "ebs-plugin",
}

// AWSCallers are the names in Counts of the add-ons' calls to AWS. A call that was denied counts as rejected.
func (l *Lab) AWSCallers() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(awsContainers)) {
		if l.options.Addons && (l.options.DNS || name != "dns-controller") {
			names = append(names, name+"/aws")
		}
	}
	return names
}

// InstanceRole is the name of the IAM role that kOps makes for the machines of a role.
func InstanceRole(role Role) string {
	return map[Role]string{RoleControlPlane: "masters", RoleAPIServer: "apiservers", RoleNode: "nodes"}[role] + "." + ClusterName
}

func (l *Lab) provisionInstanceRole(ctx context.Context, d *disk, m *machine) {
	key, err := l.Front.AddSession(ctx, InstanceRole(m.Role), m.ID)
	d.check(err)
	d.write(instanceRoleFile, fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = lab\n", key))
}

// callAWS makes a stand-in call AWS: with its own role if kOps' manifest gives it one, and else with its machine's.
func callAWS(pod *corev1.PodSpec, c *corev1.Container) {
	c.Args = append(c.Args, "-aws="+AWSEndpoint, "-instance-role=/instance-role")
	c.Env = append(c.Env, corev1.EnvVar{Name: "AWS_EC2_METADATA_DISABLED", Value: "true"})
	mountHostPath(pod, c, instanceRoleFile, "/instance-role")
}
