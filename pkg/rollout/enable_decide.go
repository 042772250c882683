package rollout

import (
	"slices"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// addonState is one look at a feature. Its methods are pure.
type addonState struct {
	at time.Time
	// spec is the user's file if there is one. An update that was cut short may have applied any part of it.
	spec, applied issuer.AddonFields
	pending       kops.Pending

	iam         oidc.AddonPermissions
	certManager addon.CertManager
	webhook     addon.Webhook
}

// unfinished reports whether the spec is not applied in full.
func (a addonState) unfinished(feature issuer.Feature) bool {
	return !a.spec.Same(feature, a.applied) || len(a.pending.Issuer) > 0 || feature == issuer.AddonRoles && !slices.Equal(a.spec.Hold, a.iam.Attached)
}

// begun reports whether a step has been taken. Pods are then expected to come and go.
func (a addonState) begun(feature issuer.Feature) bool {
	return a.unfinished(feature) || feature == issuer.AddonRoles && len(a.spec.Hold) > 0 || feature == issuer.Webhook && a.spec.CertManager && a.certManager.Trouble != ""
}

func (a addonState) decide(feature issuer.Feature, undo bool) AddonEdit {
	edit := AddonEdit{Fields: a.spec, Back: undo}
	if feature == issuer.AddonRoles {
		edit.Step = a.nextForRoles(&edit.Fields, undo)
	} else {
		edit.Step = a.nextForWebhook(&edit.Fields, undo)
	}
	return edit
}

// nextForRoles sets the fields of the next step. With the hold in place, roles and return are safe from any mixture of
// steps, since both leave both sets of credentials working. So whatever is in doubt goes through one of them.
func (a addonState) nextForRoles(f *issuer.AddonFields, undo bool) issuer.AddonStep {
	spec, applied, unfinished := a.spec, a.applied, a.unfinished(issuer.AddonRoles)
	held := len(spec.Hold) > 0 && slices.Equal(spec.Hold, applied.Hold) && slices.Equal(spec.Hold, a.iam.Attached)
	moves := undo && (spec.OwnRoles || applied.OwnRoles || unfinished && held) ||
		!undo && (!spec.OwnRoles || !applied.OwnRoles || unfinished && len(spec.Hold) > 0)
	f.Kept = nil
	switch {
	case moves && (!held || !undo && !a.iam.Covered):
		f.OwnRoles, f.Hold = applied.OwnRoles, slices.Clone(a.iam.Attached)
		for _, hold := range a.iam.Needed {
			f.Hold = append(f.Hold, hold.ARN)
		}
		if slices.Sort(f.Hold); !f.OwnRoles {
			f.Kept = a.iam.Roles
		}
		return issuer.StepHold
	case moves && undo:
		f.OwnRoles, f.Kept = false, a.iam.Roles
		return issuer.StepReturn
	case moves:
		f.OwnRoles = true
		return issuer.StepRoles
	case len(spec.Hold)+len(spec.Kept) == 0 && !unfinished:
		return ""
	}
	if f.Hold = nil; undo {
		return issuer.StepRemove
	}
	return issuer.StepRelease
}

// nextForWebhook sets the fields of the next step. cert-manager stays on the way back, since others may have come to need it.
func (a addonState) nextForWebhook(f *issuer.AddonFields, undo bool) issuer.AddonStep {
	spec, applied, unfinished := a.spec, a.applied, a.unfinished(issuer.Webhook)
	if undo {
		if f.Webhook = false; spec.Webhook || applied.Webhook || unfinished {
			return issuer.StepWebhookOff
		}
		return ""
	}
	f.CertManager = true
	if !applied.CertManager && !spec.CertManager {
		f.OwnCertManager = a.certManager.Own
	}
	switch {
	case !f.OwnCertManager && (!applied.CertManager || applied.OwnCertManager || !spec.CertManager || unfinished && !spec.Webhook && !applied.Webhook):
		f.Webhook = applied.Webhook
		return issuer.StepCertManager
	case !spec.Webhook || !applied.Webhook || unfinished:
		f.Webhook = true
		return issuer.StepWebhook
	}
	return ""
}
