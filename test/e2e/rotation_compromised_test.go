//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	ststypes "github.com/aws/aws-sdk-go-v2/service/sts/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

// The test signs tokens with the lab's own key, as somebody could who had found it. One is in use all the time, which would trip a canary.
// The cluster is that of TestControlPlainKopsRotation, which logs the time of three bare rolls.
func TestCompromisedKey(t *testing.T) {
	long(t)
	inLab(t, withIRSA, func(s *scenario) {
		role, oldKey := s.startKeyUsers(), s.signingKey()
		forAPI, forSTS := s.forge("kubernetes.svc.default"), s.forge(issuer.STSAudience)
		s.wantAccepted(forAPI, true)
		s.check(s.assumeRole(role, forSTS))
		intruder := s.canaryClient(forAPI, false)
		defer intruder.stop()

		s.step("the dry run says what will break")
		s.wantReport(0, []string{"rotate-key", "--compromised"}, lab.Namespace+"/"+legacySecret)
		s.wantKeypairs(1, 0)

		began := time.Now()
		s.wantReport(0, []string{"rotate-key", "--compromised", "--yes"}, "no lead time", lab.Namespace+"/"+legacySecret)
		s.step("rotate-key --compromised took %s", time.Since(began).Round(time.Second))
		newKey := s.signingKey()
		if newKey == oldKey {
			s.Fatal("the old key still signs")
		}
		s.wantKeys(newKey)
		s.wantPublished(newKey)
		s.wantAccepted(forAPI, false)
		s.eventually(stsCache+time.Minute, func() error {
			err := s.assumeRole(role, forSTS)
			if _, refused := errors.AsType[*ststypes.InvalidIdentityTokenException](err); !refused {
				return errors.Join(errors.New("STS doesn't refuse the old key"), err)
			}
			return nil
		})
		s.step("the same claims pass with the new key")
		s.wantAccepted(s.forge("kubernetes.svc.default"), true)
		s.check(s.assumeRole(role, s.forge(issuer.STSAudience)))

		s.step("nothing brings the old key back")
		for _, args := range [][]string{{"rollback", "--yes"}, {"rollback", "--to-stage", "initial", "--refresh", "all", "--yes"}} {
			r := s.try("issuer-migrate", args...)
			if r.Code != 1 && r.Code != 3 {
				s.Errorf("rollback exited with %d, want a refusal", r.Code)
			}
			s.wantText(r.Output(), "compromised")
		}
		s.wantKeypairs(1, 1)
		s.wantPublished(newKey)
		s.wantRotated(newKey)
		s.wantAccepted(forAPI, false)
		instances := s.lab.Instances()
		first := slices.IndexFunc(instances, func(i lab.Instance) bool { return slices.Equal(i.Keys, []string{newKey}) })
		if slices.ContainsFunc(instances[first:], func(i lab.Instance) bool { return slices.Contains(i.Keys, oldKey) }) {
			s.Error("a server got the old key after the first had lost it")
		}
		if intruder.accepted.Load() == 0 || intruder.rejected.Load() == 0 {
			s.Errorf("the forged token was accepted %d times and rejected %d times, want both", intruder.accepted.Load(), intruder.rejected.Load())
		}

		s.step("the pods work again; the legacy client does once it has a second Secret")
		s.awaitRejections(legacyWorkload)
		s.check(s.lab.RunOnLegacySecret(s.Context(), legacyWorkload, legacySecret+"-2"))
		s.wantStillCalling([]string{irsaWorkload, legacyWorkload})
		s.wantRescued()
	})
}

// forge signs a token of the IRSA workload's account with the keyset's primary key. No API server has issued it.
func (s *scenario) forge(audience string) string {
	s.Helper()
	account, err := s.lab.Client.CoreV1().ServiceAccounts(lab.Namespace).Get(s.Context(), irsaWorkload, metav1.GetOptions{})
	s.check(err)
	token, err := s.lab.Sign(s.Context(), map[string]any{
		"iss": lab.LegacyIssuer, "aud": []string{audience}, "sub": "system:serviceaccount:" + lab.Namespace + ":" + account.Name,
		"iat": time.Now().Unix(), "exp": time.Now().AddDate(1, 0, 0).Unix(),
		"kubernetes.io": map[string]any{"namespace": lab.Namespace, "serviceaccount": map[string]any{"name": account.Name, "uid": account.UID}},
	})
	s.check(err)
	return token
}

func (s *scenario) assumeRole(role, token string) error {
	_, err := sts.NewFromConfig(s.lab.AWS).AssumeRoleWithWebIdentity(s.Context(), &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: &role, RoleSessionName: aws.String("test"), WebIdentityToken: &token,
	})
	return err
}
