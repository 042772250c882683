package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"issuer-migrate/internal/report"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/rollout"
)

// live makes one call to the engine, with progress on stderr until it returns.
func (in *invocation) live(call func(context.Context, *rollout.Engine) (rollout.Report, error)) (rollout.Report, error) {
	ctx := in.cmd.Context()
	if err := in.connect(ctx); err != nil {
		return rollout.Report{}, err
	}
	in.progress = report.NewProgress(in.cmd.ErrOrStderr(), time.Now)
	defer in.progress.Close()
	in.config.Say, in.config.Run = in.progress.Say, history.Run{By: operator(), Version: release(), Command: in.cmd.Name()}
	engine, err := rollout.New(in.config)
	if err != nil {
		return rollout.Report{}, err
	}
	r, err := call(ctx, engine)
	in.move = r.Migration
	return r, err
}

// connect loads the kubeconfig and AWS' settings. Neither makes a request.
func (s *settings) connect(ctx context.Context) error {
	k := &s.config.Kops
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = k.Kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: s.context})
	kube, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no kubeconfig was found: give --kubeconfig, or make one with `kops export kubeconfig --admin`. `plan -f FILE` and `guard --base FILE` work without a cluster")
	}
	if err != nil {
		return fmt.Errorf("reading the kubeconfig: %w", err)
	}
	kube.UserAgent, kube.WarningHandler = program+"/"+release(), rest.NoWarnings{}
	s.config.Kube = kube
	if raw, err := loader.RawConfig(); err == nil {
		k.Name = cmp.Or(k.Name, os.Getenv("KOPS_CLUSTER_NAME"), s.context, raw.CurrentContext)
	}
	if s.config.ClusterOnly {
		return nil
	}
	if s.config.AWS, err = awsconfig.LoadDefaultConfig(ctx); err != nil {
		return fmt.Errorf("reading AWS' settings: %w", err)
	}
	return nil
}

// operator says who runs a command: the user and the machine and, in a pipeline, who started it.
func operator() string {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // the user alone still tells something
	by := name + "@" + host
	if actor := os.Getenv("GITHUB_ACTOR") + os.Getenv("GITLAB_USER_LOGIN"); actor != "" {
		by += " for " + actor
	}
	return by
}
