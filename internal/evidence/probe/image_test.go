package probe

import "testing"

// Each pair is what NormalizeImage of kOps 1.37 makes of the two images.
func TestTheImageIsRemappedAsKopsControllerWas(t *testing.T) {
	const image = "registry.k8s.io/e2e-test-images/busybox:1@sha256:abcd"
	for assets, test := range map[string]struct{ controller, want string }{
		"none":                        {"registry.k8s.io/kops/kops-controller:1.37.0@sha256:0123", image},
		"containerProxy":              {"proxy.example.com/kops/kops-controller:1.37.0", "proxy.example.com/e2e-test-images/busybox:1@sha256:abcd"},
		"containerProxy, with a path": {"proxy.example.com:5000/k8s/kops/kops-controller:1.37.0", "proxy.example.com:5000/k8s/e2e-test-images/busybox:1@sha256:abcd"},
		"containerRegistry":           {"mirror.example.com/kops/kops-kops-controller:1.37.0", "mirror.example.com/kops/e2e-test-images-busybox:1@sha256:abcd"},
		"both": {
			"mirror.example.com/proxy.example.com-kops-kops-controller:1.37.0",
			"mirror.example.com/proxy.example.com-e2e-test-images-busybox:1@sha256:abcd",
		},
		"none, with a developer's own controller": {"example.com/me/kops-controller:dev", image},
	} {
		if got := remapLike(test.controller, image); got != test.want {
			t.Errorf("spec.assets %s: got %s, want %s", assets, got, test.want)
		}
	}
}
