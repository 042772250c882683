package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/engine"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/internal/text/workloadpatch"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// New returns a Migrator. It makes no request.
func New(config Config) (*Migrator, error) {
	if config.Kube == nil {
		return nil, errors.New("no Kubernetes client configuration")
	}
	k := config.Kops
	if err := cmp.Or(kops.CheckRollArgs(k.RollArgs), kops.CheckUpdateArgs(k.UpdateArgs)); err != nil {
		return nil, err
	}
	progress := &engine.Progress{Out: config.Progress}
	live, err := cluster.New(config.Kube, progress.Say)
	if err != nil {
		return nil, err
	}
	connection := rest.CopyConfig(config.Kube)
	connection.QPS, connection.Burst, connection.Timeout = 50, 100, 30*time.Second
	connection.Wrap(kube.RetryThrottled)
	client, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return nil, fmt.Errorf("setting up the Kubernetes client: %w", err)
	}
	cloud := oidc.New(config.AWS, progress.Say).WithRole(os.Getenv("KOPS_AWS_ROLE_ARN"))
	cli := &kops.CLI{
		Path: cmp.Or(k.Path, "kops"), Name: k.Name, State: k.State, Kubeconfig: k.Kubeconfig,
		RollArgs: k.RollArgs, UpdateArgs: k.UpdateArgs, Client: client, Progress: progress.Say,
	}
	readers := engine.Readers{
		Kops: cli, API: live, Cluster: live, Tokens: live, AWS: cloud, Clock: sleep.Clock{},
		ServerLogs: (&rejection.ServerLogReader{Client: client}).Read,
		Roles: func(ctx context.Context, from, to string) (oidc.Roles, error) {
			return cloud.Roles(ctx, from, to, false)
		},
		Workloads: func(ctx context.Context, namespace, account string) ([]workloadpatch.Workload, error) {
			return workloadpatch.Find(ctx, client, namespace, account)
		},
		TokenFrom: live.TokenFrom, CDNURL: cloud.CDNURL,
		RoleUses: func(ctx context.Context) ([]inventory.RoleUse, error) { return inventory.RoleUses(ctx, client) },
		CheckAccount: func(ctx context.Context, name, region string, nodes []string) issuer.Checks {
			ids, err := inventory.Instances(ctx, client, nodes)
			if err != nil {
				return issuer.Checks{kube.Unknown(check.AWSAccount, "tell which instances the cluster has", err)}
			}
			return cloud.CheckAccount(ctx, name, region, ids)
		},
		StateVersion: func(ctx context.Context, configBase issuer.Store) (string, error) {
			// A store outside AWS has no region to find; any will do to sign with.
			region, _ := cloud.BucketRegion(ctx, configBase.Bucket)
			configBase.Region = cmp.Or(region, config.AWS.Region, "us-east-1")
			return kops.StateVersion(ctx, config.AWS, configBase)
		},
	}
	records, lock := &state.ConfigMap{Client: client}, state.NewLock(client, live.Now, progress.Say)
	writers := engine.Writers{
		Kops: cli, Publish: cloud.Publish, RemoveProbes: live.RemoveProbes,
		CreateCDN: cloud.CreateCDN, Retire: cloud.Retire,
		Records: records, DeleteRecord: records.Delete, Lock: lock, DeleteLock: lock.Delete,
		EditRoles: func(ctx context.Context, from, to string, leave func(string) bool) (oidc.Roles, error) {
			return cloud.EditRoles(ctx, from, to, leave), nil
		},
		Evict: func(ctx context.Context, pods []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
			o.Exclude = config.Exclude
			return refresh.Run(ctx, client, pods, o)
		},
	}
	return &Migrator{engine.Engine{Config: config.forEngine(), Readers: readers, Writers: writers, Progress: progress}}, nil
}

// forEngine fills in the defaults, and reads the environment.
func (c Config) forEngine() engine.Config {
	e := c.Evidence
	var cdn *oidc.CDN
	if c.CreateCDN {
		cdn = &oidc.CDN{Certificate: c.CDNCertificate}
	}
	namespace, account, _ := strings.Cut(c.ServiceAccount, "/")
	return engine.Config{
		S3Endpoint: os.Getenv("S3_ENDPOINT"), S3Region: os.Getenv("S3_REGION"), CDN: cdn,
		Role: inventory.RoleUse{Role: c.RoleARN, Namespace: namespace, Account: account, Audience: issuer.STSAudience},
		Name: c.Kops.Name, State: c.Kops.State, Region: c.AWS.Region, StateACL: strings.TrimSpace(os.Getenv("KOPS_STATE_S3_ACL")),
		ClusterOnly: c.ClusterOnly, Target: c.Target, Yes: c.Yes, Owner: c.Owner, Waivers: c.Waivers,
		Run:          history.Run(c.Caller),
		CreateBucket: c.CreateBucket, AllowPublicPolicy: c.AllowPublicPolicy, AllowRoleEdits: c.AllowRoleEdits,
		Search: cluster.Search{
			NodeProbe: !e.SkipNodeProbe, ScanSecrets: !e.SkipSecrets, Strict: e.Strict, SystemNamespaces: e.SystemNamespaces,
			AuditLogs: e.AuditLogs, Window: e.Window, Probes: e.Probes,
		},
		Wait: c.Wait, Timeout: cmp.Or(c.Timeout, DefaultTimeout), Settle: cmp.Or(c.Settle, DefaultSettle), Soak: cmp.Or(c.Soak, DefaultSoak),
		Deadline: credentialsExpiry(c.Kube).Earlier(engine.Limit{At: c.Deadline, What: "--deadline is"}),
	}
}
