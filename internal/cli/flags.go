package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"issuer-migrate/internal/waiverfile"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/rollout"
)

// settings are the flags that commands share. Most are bound straight to the Config, and parse puts the others there.
type settings struct {
	config                     rollout.Config
	context, deadline          string
	refresh, until             string
	audit, createCDN, detailed bool
	certificate, account       string
	files, waive               []string
	reason, waiverFile         string
}

func defaults() settings {
	s := settings{audit: true, refresh: string(rollout.RefreshNeeded), until: string(issuer.Drop)}
	s.config = rollout.Config{Timeout: rollout.DefaultTimeout, Settle: rollout.DefaultSettle, Soak: rollout.DefaultSoak, LeadTime: rollout.DefaultLeadTime}
	s.config.Search.NodeProbe, s.config.Search.ScanSecrets = true, true
	return s
}

func (s *settings) addYes(f *pflag.FlagSet, usage string) {
	f.BoolVarP(&s.config.Yes, "yes", "y", false, usage)
}

func (s *settings) addFiles(f *pflag.FlagSet, usage string) {
	f.StringArrayVarP(&s.files, "filename", "f", nil, usage)
}

func (s *settings) addDetailed(f *pflag.FlagSet) {
	f.BoolVar(&s.detailed, "detailed-exitcode", false, "exit 2 if --yes would change anything")
}

func (s *settings) addTarget(f *pflag.FlagSet) {
	t := &s.config.Target
	f.StringVar(&t.Store, "discovery-store", "", "where the new issuer's documents go: `s3://BUCKET/DIR`")
	f.StringVar(&t.To, "to", "", "the new issuer's `URL`: a plain rename, or a CDN in front of the store")
	f.StringVar(&t.From, "from", "", "the old issuer's `URL`, where the manifest or the servers can't tell")
	f.StringVar(&t.BucketRegion, "bucket-region", "", "the store's `region` (offline, the cluster's is assumed)")
}

func (s *settings) addEnableAudit(f *pflag.FlagSet) {
	f.BoolVar(&s.audit, "enable-audit", true, "give API servers that write no audit log one until the drop, in the rolls that happen anyway")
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

func (s *settings) addRoleEdits(f *pflag.FlagSet) {
	f.BoolVar(&s.config.AllowRoleEdits, "allow-role-edits", false, "edit the trust of IAM roles: add the other issuer or, in cleanup, take one out")
}

func (s *settings) addRole(f *pflag.FlagSet) {
	f.StringVar(&s.config.Role.Role, "role-arn", "", "prove IRSA by assuming the role with this `ARN`, once a server signs with the new issuer or key")
	f.StringVar(&s.account, "service-account", "", "the `NAMESPACE/NAME` to assume it as; alone, verify prints what gives that account a role")
}

func (s *settings) addAWS(f *pflag.FlagSet) {
	f.BoolVar(&s.config.CreateBucket, "create-bucket", false, "create the store's bucket if it is missing")
	f.BoolVar(&s.createCDN, "create-cdn", false, "keep the bucket private, put CloudFront in front of it, and take its URL as the new issuer")
	f.StringVar(&s.certificate, "cdn-certificate", "", "with --create-cdn, the `ARN` of an ACM certificate for the domain in --to")
	f.BoolVar(&s.config.AllowPublicPolicy, "allow-public-policy", false, "loosen the bucket's Block Public Access, for a policy on the two documents")
	s.addRoleEdits(f)
}

// addSearch adds what a command needs that looks for old tokens, and so evicts or says what evicting would meet.
func (s *settings) addSearch(f *pflag.FlagSet) {
	e := &s.config.Search
	f.Var(checkedList{&s.config.Exclude, checkExclusion}, "exclude", "evict no pod of this `workload`: NAMESPACE/NAME or NAMESPACE/*; repeatable, and recorded until --exclude none")
	f.BoolVar(&e.NodeProbe, "node-probe", true, "read tokens' claims on each node, with a short-lived pod")
	f.BoolVar(&e.Strict, "strict", false, "demand proof for every pod, not only for system pods")
	f.StringArrayVar(&e.AuditLogs, "audit-log", nil, "a file, folder or pipe at this `path` has shipped audit logs; repeatable")
	s.addCounting(f)
	s.addProbes(f)
	f.StringVar(&e.Probes.Namespace, "probe-namespace", "kube-system", "`namespace` for the probes")
}

// addProbes adds what a command needs that checks the system pods, and starts probes.
func (s *settings) addProbes(f *pflag.FlagSet) {
	e := &s.config.Search
	f.StringSliceVar(&e.SystemNamespaces, "system-namespace", nil, "also treat the pods of this `namespace` as system pods; repeatable")
	f.StringVar(&e.Probes.Image, "probe-image", "", "busybox `image` for the probes (default: the one of Kubernetes' own tests, remapped by spec.assets)")
	f.IntVar(&e.Probes.Parallel, "probe-parallel", 0, "`number` of nodes to probe at once")
	f.Var(duration{&e.Probes.Timeout, true}, "probe-timeout", "how long one probe may take")
}

// addCounting adds the part of a search that needs no probes.
func (s *settings) addCounting(f *pflag.FlagSet) {
	f.BoolVar(&s.config.Search.ScanSecrets, "scan-secrets", true, "look for pasted tokens in Secrets, ConfigMaps and other objects")
	f.Var(positive(&s.config.Search.Window), "window", "how long the stale-token counter must stay flat (default: a minute more than the API servers' longest watch)")
}

// addRecording adds what a command needs that takes the lock and records the switch time.
func (s *settings) addRecording(f *pflag.FlagSet) {
	s.addWait(f)
	f.Var(positive(&s.config.Settle), "settle", "how long a terminated instance may go on signing")
}

func (s *settings) addSoak(f *pflag.FlagSet) {
	f.Var(positive(&s.config.Soak), "soak", "how long to watch for rejected tokens once an issuer or key is gone; next and verify take at most 1m")
}

func (s *settings) addLeadTime(f *pflag.FlagSet) {
	f.Var(positive(&s.config.LeadTime), "lead-time", "in a rotation, how long a key is served before it signs, unless cache headers ask for more")
}

func (s *settings) addKopsArgs(f *pflag.FlagSet) {
	f.StringArrayVar(&s.config.Kops.RollArgs, "roll-arg", nil, "a `--flag=value` for kops rolling-update; repeatable")
	s.addUpdateArgs(f)
}

func (s *settings) addWait(f *pflag.FlagSet) {
	f.Var(duration{&s.config.Wait, true}, "wait", "how long to stay for the lock or, in apply, rotate-key and rollback, for old tokens to clear and for a lead time")
}

func (s *settings) addUpdateArgs(f *pflag.FlagSet) {
	f.StringArrayVar(&s.config.Kops.UpdateArgs, "update-arg", nil, "a `--flag=value` for kops update, such as --lifecycle-overrides; repeatable")
}

func (s *settings) addOwner(f *pflag.FlagSet) {
	f.StringVar(&s.config.Owner, "owner", "", "`who` writes the spec, needed once: kops is your word that no Terraform or Git pipeline does; a rotation also takes git or terraform")
}

func (s *settings) addTimeout(f *pflag.FlagSet) {
	f.Var(positive(&s.config.Timeout), "timeout", "how long to wait for one replacement")
}

func (s *settings) addWaive(f *pflag.FlagSet) {
	f.StringArrayVar(&s.waive, "waive", nil, "lift a `check` for one stage: ID, or ID=NAMESPACE/NAME, where * matches any name; repeatable")
	f.StringVar(&s.reason, "reason", "", "the `text` that says why, recorded with each --waive")
	f.StringVar(&s.waiverFile, "waiver-file", "", "a YAML `file` of waivers, each with its reason")
}

// addRolling adds what apply, rotate-key and rollback share.
func (s *settings) addRolling(cmd *cobra.Command) {
	f := cmd.Flags()
	s.addOwner(f)
	f.StringVar(&s.refresh, "refresh", s.refresh, "which `pods` with old tokens to replace: needed, system, all or none")
	f.StringVar(&s.deadline, "deadline", "", "start no replacement that would not end by this `time`: RFC 3339, or a duration from now")
	s.addRecording(f)
	s.addSearch(f)
	s.addWaive(f)
	s.addKopsArgs(f)
	s.addTimeout(f)
	s.addSoak(f)
	s.addCluster(f)
	complete(cmd, "owner", rollout.OwnerKops, rollout.OwnerGit, rollout.OwnerTerraform)
	complete(cmd, "refresh", "needed", "system", "all", "none")
}

// addApplying adds the flags of apply, which a plan has too.
func (s *settings) addApplying(cmd *cobra.Command) {
	f := cmd.Flags()
	s.addTarget(f)
	s.addRolling(cmd)
	s.addStages(cmd)
	s.addAWS(f)
	s.addRole(f)
}

// addStages adds what the commands share that go forward through the stages.
func (s *settings) addStages(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.until, "until", s.until, "the last `stage` to run: trust, switch or drop")
	s.addEnableAudit(f)
	s.addDetailed(f)
	complete(cmd, "until", "trust", "switch", "drop")
}

var awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)?-(central|east|west|(north|south)(east|west)?)-\d+$`)

// parse checks the flags that are more than their type, and completes the Config.
func (s *settings) parse(f *pflag.FlagSet) error {
	s.config.Target.NoAudit, s.config.Target.InsistOnAudit = !s.audit, s.audit && f.Changed("enable-audit")
	if region := s.config.Target.BucketRegion; region != "" && !awsRegion.MatchString(region) {
		return fmt.Errorf("--bucket-region is %q, which is not an AWS region: write it as in eu-west-1, without a zone's letter", region)
	}
	switch rollout.Refresh(s.refresh) {
	case rollout.RefreshNeeded, rollout.RefreshSystem, rollout.RefreshAll, rollout.RefreshNone:
	default:
		return fmt.Errorf("--refresh is %q: use needed, system, all or none", s.refresh)
	}
	if until, err := issuer.ParseStage(s.until); err != nil {
		return fmt.Errorf("--until: %w", err)
	} else if until == issuer.Initial {
		return errors.New("--until initial leaves nothing to apply: to go back, use `issuer-migrate rollback --to-stage initial`")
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
		s.config.Deadline = rollout.Limit{At: at, What: "--deadline is"}
	}
	return errors.Join(s.parseWaivers(), s.parseAWS())
}

func (s *settings) parseAWS() error {
	role, target := &s.config.Role, s.config.Target
	role.Namespace, role.Account, _ = strings.Cut(s.account, "/")
	role.Audience = issuer.STSAudience
	switch {
	case (role.Role != "" || s.account != "") && (role.Namespace == "" || role.Account == ""):
		return errors.New("give the account as --service-account NAMESPACE/NAME; --role-arn needs one too")
	case role.Role != "" && !strings.Contains(role.Role, ":role/"):
		return fmt.Errorf("--role-arn is %q: write it as arn:aws:iam::ACCOUNT:role/NAME", role.Role)
	case s.certificate != "" && !s.createCDN:
		return errors.New("--cdn-certificate is for the distribution that --create-cdn makes: give both, or neither")
	case s.certificate != "" && target.Store != "" && target.To == "":
		return errors.New("--cdn-certificate is for a domain of your own: give it with --to https://DOMAIN")
	case s.createCDN:
		s.config.CDN = &oidc.CDN{Certificate: s.certificate}
	}
	return nil
}

// requireRole refuses an account without a role, which only verify has a use for.
func (s *settings) requireRole() error {
	if s.account != "" && s.config.Role.Role == "" {
		return errors.New("to assume a role, give both --role-arn ARN and --service-account NAMESPACE/NAME")
	}
	return nil
}

func (s *settings) parseWaivers() error {
	if s.reason != "" && len(s.waive) == 0 {
		return errors.New("--reason goes with --waive, and there is none")
	}
	if err := waiverfile.CheckReason(s.reason); err != nil {
		return fmt.Errorf("--reason: %w", err)
	}
	for _, text := range s.waive {
		waiver, err := issuer.ParseWaiver(text)
		if err != nil {
			return fmt.Errorf("--waive: %w", err)
		}
		waiver.Reason = s.reason
		s.config.Waivers = append(s.config.Waivers, waiver)
	}
	if s.waiverFile == "" {
		return nil
	}
	listed, err := waiverfile.Read(s.waiverFile)
	if err != nil {
		return fmt.Errorf("--waiver-file: %w", err)
	}
	s.config.Waivers = append(s.config.Waivers, listed...)
	return nil
}
