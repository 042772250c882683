package rollout

import (
	"cmp"
	"errors"
	"slices"

	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

var errCDNWithoutStore = errors.New("a distribution needs a store to serve: give --discovery-store s3://BUCKET/PREFIX")

// PlanOffline plans from a manifest alone, with no credentials and no network.
func PlanOffline(config Config, m *manifest.Manifest, until issuer.Stage) (r Report, err error) {
	target, c := config.Target, offlineCluster(config, m)
	if config.CDN != nil {
		if target.Store == "" {
			return r, errCDNWithoutStore
		}
		target.To = cmp.Or(target.To, oidc.PendingIssuer)
	}
	if r.Migration, _, err = issuer.Resolve(c, target, nil); err != nil {
		return r, err
	}
	plan, err := issuer.PlanOffline(c, target)
	if err != nil {
		return r, err
	}
	if store := r.Migration.Store; config.CDN != nil && store != nil {
		plan.Checks = append(plan.Checks, config.CDN.Validate(*store, plan.To)...)
	}
	plan.Checks = plan.Checks.Waive(config.Waivers)
	r.Stage, r.Toward, r.Checks = plan.Stage, until, plan.Checks
	r.Forecast = &Forecast{Plan: plan, Manifest: m, Cluster: c, Until: until, LogsClear: r.Migration.LogsClearPods(c, plan.Stage)}
	for _, step := range plan.Steps {
		if !until.Before(step.Name) {
			r.Forecast.Stages = append(r.Forecast.Stages, step.Name)
		}
	}
	r.conclude(nil)
	return r, nil
}

// GuardOffline judges a change from one manifest to another, taking base to be what every API server runs.
func GuardOffline(config Config, base, next *manifest.Manifest) (r Report) {
	before, after := offlineCluster(config, base), offlineCluster(config, next)
	r.Toward, r.Back = config.Target.StageOf(before, after)
	waivers := slices.DeleteFunc(slices.Clone(config.Waivers), func(w issuer.Waiver) bool { return !isFor(w, r.Toward) })
	r.Checks = config.Target.GuardOffline(before, after).Waive(waivers)
	r.conclude(nil)
	return r
}

// offlineCluster returns the manifest's cluster, with --state among its state stores as in a live run.
func offlineCluster(config Config, m *manifest.Manifest) issuer.Cluster {
	c := m.Cluster()
	if state := config.Kops.State; state != "" {
		c.StateStores = append(slices.Clip(c.StateStores), state)
	}
	return c
}
