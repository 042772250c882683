package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

func specIsDue(g *gate) bool {
	return g.owner() == OwnerKops && !g.Fields.Equal(g.stored.spec.Cluster.Fields)
}

func keyIsDue(g *gate) bool { return g.Stage != issuer.Initial && g.record.Rotation.Incoming == nil }

// writeKeyset takes kOps' keyset to the stage. The spec comes last: only the
// keyset shows that a stage has begun, so an audit log that came before it would be left behind by a rollback.
func writeKeyset(ctx context.Context, s *session, g *gate) error {
	if err := requireSameSpec(ctx, s, g); err != nil {
		return err
	}
	if keyIsDue(g) {
		if err := createKey(ctx, s); err != nil {
			return err
		}
	}
	r := s.record.Rotation
	changes := r.Changes(s.stored.keys.Keyset, g.Stage)
	for _, change := range changes {
		if err := changeKey(ctx, s, change); err != nil {
			return err
		}
	}
	if specIsDue(g) {
		if err := writeSpec(ctx, s, g); err != nil {
			return err
		}
	}
	if len(changes) > 0 {
		if err := s.stored.lookAtKeys(ctx); err != nil {
			return err
		}
	}
	// `kops update` applies whatever the keyset has by now.
	if keyIsDue(g) || len(r.Changes(s.stored.keys.Keyset, g.Stage)) > 0 || len(r.Strangers(s.stored.keys.Keyset)) > 0 {
		return stop(specChanged(s.record.Migration))
	}
	r.Distrusted = slices.DeleteFunc(r.Distrusted, func(id string) bool {
		return slices.ContainsFunc(s.stored.keys.Keyset, func(key issuer.Key) bool { return key.ID == id && !key.Distrusted })
	})
	return s.save(ctx)
}

// createKey looks before each try, since a call that failed may have made a key all the same.
func createKey(ctx context.Context, s *session) error {
	r := s.record.Rotation
	s.say("creating a signing key")
	err := retry(ctx, s.observer, "create a signing key", func(ctx context.Context) error {
		keyset, err := s.Boot.Keypairs(ctx)
		if err != nil || len(r.Strangers(keyset)) > 0 {
			return err
		}
		return s.write.Keyset.CreateKey(ctx)
	})
	if err != nil {
		return err
	}
	if err := s.stored.lookAtKeys(ctx); err != nil || r.Incoming == nil {
		return err
	}
	s.changed("create the key %s", r.Incoming.ID)
	return s.save(ctx)
}

func changeKey(ctx context.Context, s *session, c issuer.KeyChange) error {
	r, keyset := s.record.Rotation, s.write.Keyset
	if c.Verb != issuer.PromoteKey {
		delete(r.Served, c.Name) // it may be missing from the published keys for a while
	}
	if c.Verb == issuer.DistrustKey && !slices.Contains(r.Distrusted, c.ID) {
		r.Distrusted = append(r.Distrusted, c.ID)
	}
	if err := s.save(ctx); err != nil {
		return err
	}
	write := map[issuer.KeyVerb]func(context.Context, string) error{
		issuer.TrustKey: keyset.TrustKey, issuer.PromoteKey: keyset.PromoteKey, issuer.DistrustKey: keyset.DistrustKey,
	}[c.Verb]
	s.say("running kops %s keypair service-account %s", c.Verb, c.ID)
	if err := retry(ctx, s.observer, string(c.Verb)+" the key "+c.ID, func(ctx context.Context) error { return write(ctx, c.ID) }); err != nil {
		return err
	}
	s.changed("%s the key %s", c.Verb, c.ID)
	return nil
}

// awaitLeadTime stays until the next signer has been served for long enough, if Wait allows.
var awaitLeadTime = &action{wanted: always, take: func(ctx context.Context, s *session, g *gate, served requirement) (issuer.Checks, error) {
	for giveUp := s.Clock.Now().Add(s.config.Wait); ; {
		checks := g.waive(served(ctx, g))
		until, waiting := checks.Waiting()
		if err := s.save(ctx); err != nil || !waiting || checks.Blocked() || until.After(giveUp) {
			return checks, err
		}
		s.say("waiting until %s: %s", until.UTC().Format(time.RFC3339), checks[len(checks)-1].Message)
		// The key must be served all the while, so it is looked for now and then.
		if err := s.Clock.Sleep(ctx, min(max(until.Sub(s.Clock.Now()), poll), 5*time.Minute)); err != nil {
			return nil, err
		}
		if err := awaitSettled(ctx, s); err != nil {
			return nil, err
		}
	}
}}

// awaitTerraform ends a run whose keyset only the user's Terraform may apply.
func awaitTerraform(s *session, g *gate) error {
	if s.snapshot().Specs.Booting.Equivalent(g.Issuers) {
		return nil
	}
	return stop(terraformDue(g, "the keyset is at "+string(g.Stage)+", and Terraform has not applied it"))
}

// terraformDue waits for the user's Terraform, and blocks where tokens are being rejected meanwhile.
func terraformDue(g *gate, why string) issuer.Check {
	k := g.config.Kops
	cli := &kops.CLI{Path: k.Path, Name: k.Name, State: k.State, UpdateArgs: k.UpdateArgs}
	due := issuer.Found(check.SpecDue, issuer.Waiting, "%s", why).
		WithRemedy("Run `%s` with your usual --out, then `terraform apply`, and replace no instance. Then run the same command again.", cli.Command(append(cli.UpdateClusterArgs(false), "--target=terraform")...))
	if due.Until = g.Clock.Now(); g.Repair {
		due.Result, due.Until = issuer.Fail, time.Time{}
	}
	return due
}
