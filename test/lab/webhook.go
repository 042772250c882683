package lab

import (
	"context"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// webhook names the pod identity webhook's container, its image, and its program on PATH.
const webhook = "pod-identity-webhook"

// OfferWebhookImage puts the real pod identity webhook into the registry, or takes it out. It is there at first.
func (l *Lab) OfferWebhookImage(ctx context.Context, offer bool) error {
	if !offer {
		tag, err := name.NewTag(registryAddress+"/"+webhook+":1", name.Insecure)
		if err != nil {
			return err
		}
		return remote.Delete(tag, remote.WithContext(ctx))
	}
	program, err := findTool(webhook)
	if err != nil {
		return err
	}
	layer, err := programLayer(program, "webhook", nil)
	if err != nil {
		return err
	}
	return l.addLayer(ctx, webhook, layer, v1.Config{})
}
