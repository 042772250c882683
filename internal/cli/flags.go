package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/rollout"
)

// settings are the flags that end up in a rollout.Config. Each command adds the groups that concern it.
type settings struct {
	waiverFlags
	config                 rollout.Config
	context, deadline      string
	nodeProbe, scanSecrets bool
	refresh                string
	// progress is that of the live run.
	progress *report.Progress
}

func newSettings() *settings {
	return &settings{nodeProbe: true, scanSecrets: true, refresh: string(rollout.RefreshSystem)}
}

func (s *settings) addTarget(f *pflag.FlagSet) {
	t := &s.config.Target
	f.StringVar(&t.Store, "discovery-store", "", "where the new issuer's documents go, as `s3://BUCKET/PREFIX`")
	f.StringVar(&t.To, "to", "", "the new issuer's `URL`: a plain rename, or a CDN in front of the store")
	f.StringVar(&t.From, "from", "", "the old issuer's `URL`, where the manifest or the servers can't tell")
	f.StringVar(&t.BucketRegion, "bucket-region", "", "the store's `region` (offline, the cluster's is assumed)")
}

func (s *settings) addEnableAudit(f *pflag.FlagSet) {
	f.BoolVar(&s.config.Target.Audit, "enable-audit", false, "give API servers without an audit log one until the drop, in the rolls that happen anyway")
}

func (s *settings) addCluster(f *pflag.FlagSet) {
	k := &s.config.Kops
	f.StringVar(&k.Name, "name", "", "the `cluster` (default $KOPS_CLUSTER_NAME, else the kubeconfig's context)")
	f.StringVar(&k.State, "state", "", "kOps' state `store` (default $KOPS_STATE_STORE)")
	f.StringVar(&k.Path, "kops", "kops", "`path` of the kops binary")
	s.addKubeconfig(f)
}

func (s *settings) addKubeconfig(f *pflag.FlagSet) {
	f.StringVar(&s.config.Kops.Kubeconfig, "kubeconfig", "", "`path` of the kubeconfig")
	f.StringVar(&s.context, "context", "", "`name` of the kubeconfig's context")
}

func (s *settings) addClusterOnly(f *pflag.FlagSet) {
	f.BoolVar(&s.config.ClusterOnly, "cluster-only", false, "use the Kubernetes API alone: no kops, no AWS")
}

func (s *settings) addYes(f *pflag.FlagSet, usage string) {
	f.BoolVarP(&s.config.Yes, "yes", "y", false, usage)
}

func (s *settings) addRoleEdits(f *pflag.FlagSet) {
	f.BoolVar(&s.config.AllowRoleEdits, "allow-role-edits", false, "add the other issuer to the trust of IAM roles that have only one")
}

const assumeAtSwitch = "assume the role with this `ARN` as soon as one server signs with the new issuer"

func (s *settings) addRole(f *pflag.FlagSet, usage string) {
	f.StringVar(&s.config.RoleARN, "role-arn", "", usage)
	f.StringVar(&s.config.ServiceAccount, "service-account", "", "the account to assume it as, `NAMESPACE/NAME`")
}

// checkRole refuses a role that apply would only find unusable half way through the switch.
func (s *settings) checkRole() error {
	switch role := s.config.RoleARN; {
	case role == "" && s.config.ServiceAccount != "":
		return errors.New("to assume a role, give both --role-arn ARN and --service-account NAMESPACE/NAME")
	case role != "" && !strings.Contains(role, ":role/"):
		return fmt.Errorf("--role-arn is %q: write it as arn:aws:iam::ACCOUNT:role/NAME", role)
	}
	return nil
}

// checkAWS checks the flags that only make sense together.
func (s *settings) checkAWS() error {
	c := s.config
	namespace, account, _ := strings.Cut(c.ServiceAccount, "/")
	switch {
	case (c.RoleARN != "" || c.ServiceAccount != "") && (namespace == "" || account == ""):
		return errors.New("give the account as --service-account NAMESPACE/NAME; --role-arn needs one too")
	case c.CDNCertificate != "" && !c.CreateCDN:
		return errors.New("--cdn-certificate is for the distribution that --create-cdn makes: give both, or neither")
	case c.CDNCertificate != "" && c.Target.Store != "" && c.Target.To == "":
		return errors.New("--cdn-certificate is for a domain of your own: give it with --to https://DOMAIN")
	}
	return nil
}

func (s *settings) addAWS(f *pflag.FlagSet) {
	f.BoolVar(&s.config.CreateBucket, "create-bucket", false, "create the store's bucket if it is missing")
	f.BoolVar(&s.config.CreateCDN, "create-cdn", false, "keep the bucket private, put CloudFront in front of it, and take its URL as the new issuer")
	f.StringVar(&s.config.CDNCertificate, "cdn-certificate", "", "with --create-cdn, the `ARN` of an ACM certificate for the domain in --to")
	f.BoolVar(&s.config.AllowPublicPolicy, "allow-public-policy", false, "loosen the bucket's Block Public Access, for a policy on the two documents")
	s.addRoleEdits(f)
}

func (s *settings) addEvidence(f *pflag.FlagSet) {
	e := &s.config.Evidence
	f.BoolVar(&s.nodeProbe, "node-probe", true, "read tokens' claims on each node, with a short-lived pod")
	f.BoolVar(&s.scanSecrets, "scan-secrets", true, "look for tokens in Secrets and ConfigMaps")
	f.BoolVar(&e.Strict, "strict", false, "demand proof for every pod, not only for system pods")
	f.StringSliceVar(&e.SystemNamespaces, "system-namespace", nil, "also treat the pods of this `namespace` as system pods; repeatable")
	f.StringArrayVar(&e.AuditLogs, "audit-log", nil, "a file, folder or pipe at this `path` has shipped audit logs; repeatable")
	s.addWindow(f)
	f.StringVar(&e.Probes.Image, "probe-image", "", "busybox `image` for the probes (default: the one of Kubernetes' own tests, remapped by spec.assets)")
	f.StringVar(&e.Probes.Namespace, "probe-namespace", "kube-system", "`namespace` for the probes")
	f.IntVar(&e.Probes.Parallel, "probe-parallel", 0, "`number` of nodes to probe at once")
	f.DurationVar(&e.Probes.Timeout, "probe-timeout", 0, "how long one probe may take")
}

func (s *settings) addWindow(f *pflag.FlagSet) {
	f.Var(positive(&s.config.Evidence.Window, 0), "window", "how long the stale-token counter must stay flat (default: a minute more than the API servers' longest watch)")
}

// addRecording adds what a command needs that takes the lock and records the switch time.
func (s *settings) addRecording(f *pflag.FlagSet) {
	f.DurationVar(&s.config.Wait, "wait", 0, "how long to stay for the lock or, in apply and rollback, for old tokens to clear")
	f.Var(positive(&s.config.Settle, rollout.DefaultSettle), "settle", "how long a terminated instance may go on signing")
}

func (s *settings) addSoak(f *pflag.FlagSet, usage string) {
	f.Var(positive(&s.config.Soak, rollout.DefaultSoak), "soak", usage)
}

func (s *settings) addRollArg(f *pflag.FlagSet) {
	f.StringArrayVar(&s.config.Kops.RollArgs, "roll-arg", nil, "a `--flag=value` for kops rolling-update; repeatable")
}

func (s *settings) addUpdateArg(f *pflag.FlagSet) {
	f.StringArrayVar(&s.config.Kops.UpdateArgs, "update-arg", nil, "a `--flag=value` for kops update, such as --lifecycle-overrides; repeatable")
}

func (s *settings) addTimeout(f *pflag.FlagSet) {
	f.Var(positive(&s.config.Timeout, rollout.DefaultTimeout), "timeout", "how long to wait for one replacement")
}

func (s *settings) addRolling(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.config.Owner, "owner", "", "`kops`: your word that no Terraform or Git pipeline rewrites the spec; needed once")
	f.StringVar(&s.refresh, "refresh", s.refresh, "which `pods` with old tokens to replace: needed, system, all or none")
	f.StringVar(&s.deadline, "deadline", "", "start no replacement that would not end by this `time`: RFC 3339, or a duration from now")
	s.addRollArg(f)
	s.addUpdateArg(f)
	s.addTimeout(f)
	complete(cmd, "owner", "kops")
	complete(cmd, "refresh", "needed", "system", "all", "none")
}

// duration is a flag for which zero makes no sense, and would mean the default further down.
type duration struct{ value *time.Duration }

func positive(value *time.Duration, fallback time.Duration) duration {
	*value = fallback
	return duration{value}
}

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	if d.value == nil || *d.value == 0 {
		return ""
	}
	if text := d.value.String(); strings.HasSuffix(text, "m0s") {
		return strings.TrimSuffix(text, "0s")
	}
	return d.value.String()
}

func (d duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("write a duration above zero, as in 90s, 10m or 2h")
	}
	*d.value = parsed
	return nil
}

var awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)?-(central|east|west|(north|south)(east|west)?)-\d+$`)

// parse checks the flags that are more than their type.
func (s *settings) parse() error {
	if region := s.config.Target.BucketRegion; region != "" && !awsRegion.MatchString(region) {
		return fmt.Errorf("--bucket-region is %q, which is not an AWS region: write it as in eu-west-1, without a zone's letter", region)
	}
	var err error
	if s.config.Waivers, err = s.parseWaivers(); err != nil {
		return err
	}
	switch rollout.Refresh(s.refresh) {
	case rollout.RefreshNeeded, rollout.RefreshSystem, rollout.RefreshAll, rollout.RefreshNone:
	default:
		return fmt.Errorf("--refresh is %q: use needed, system, all or none", s.refresh)
	}
	if s.deadline != "" {
		at, err := time.Parse(time.RFC3339, s.deadline)
		if err != nil {
			left, err := time.ParseDuration(s.deadline)
			if err != nil {
				return fmt.Errorf("--deadline is %q: write a time as in 2027-01-31T18:00:00Z, or a duration as in 45m", s.deadline)
			}
			at = time.Now().Add(left)
		}
		s.config.Deadline = at
	}
	s.config.Evidence.SkipNodeProbe, s.config.Evidence.SkipSecrets = !s.nodeProbe, !s.scanSecrets
	return s.checkAWS()
}

// live runs work against the cluster, with progress on stderr until it returns.
func (s *settings) live(cmd *cobra.Command, work func(context.Context, *rollout.Migrator) error) error {
	if err := s.parse(); err != nil {
		return err
	}
	if err := s.connect(cmd.Context()); err != nil {
		return err
	}
	s.progress = report.NewProgress(cmd.ErrOrStderr(), time.Now)
	defer s.progress.Close()
	s.config.Progress, s.config.Caller = s.progress.Say, caller(cmd)
	migrator, err := rollout.New(s.config)
	if err != nil {
		return err
	}
	return work(cmd.Context(), migrator)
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
