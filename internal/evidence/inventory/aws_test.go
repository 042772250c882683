package inventory

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestARoleIsUsedWithTheTokenThatItsVariableNames(t *testing.T) {
	const role = "arn:aws:iam::1:role/web"
	projected := func(name, audience string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: audience, Path: "token"}}},
		}}}
	}
	for _, c := range []struct{ role, file, want string }{
		{role, "/var/run/aws/token", "amazonaws.com"},
		{role, "/etc/token", "vault"},
		{role, "/var/run/other/token", ""},
		{"", "/var/run/aws/token", ""},
		{"$(ROLE)", "/var/run/aws/token", ""},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			ServiceAccountName: "web", Volumes: []corev1.Volume{projected("vault", "vault"), projected("aws", "amazonaws.com")},
			Containers: []corev1.Container{{}, {
				Env:          []corev1.EnvVar{{Name: "AWS_ROLE_ARN", Value: c.role}, {Name: "AWS_WEB_IDENTITY_TOKEN_FILE", Value: c.file}},
				VolumeMounts: []corev1.VolumeMount{{Name: "vault", MountPath: "/etc/token", SubPath: "token"}, {Name: "aws", MountPath: "/var/run/aws/"}},
			}},
		}}
		if use, found := roleUse(pod); found != (c.want != "") || found && use != (RoleUse{role, "", "web", c.want}) {
			t.Errorf("%+v: got %+v", c, use)
		}
	}
}
