package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/blang/semver/v4"
	certmanager "github.com/cert-manager/cert-manager/pkg/client/clientset/versioned"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"k8s.io/kops/channels/pkg/channels"
	"k8s.io/kops/util/pkg/vfs"
)

const (
	channelFile = "addons/bootstrap-channel.yaml"
	// channelInterval is how often the channel is applied. On kOps, each control-plane machine does so once a minute.
	channelInterval = 30 * time.Second
)

// followChannel, like kOps' channels, only logs a failure and tries again at its next turn.
func (l *Lab) followChannel() {
	for sleep(l.ctx, channelInterval) {
		ctx, cancel := context.WithTimeout(l.ctx, 4*time.Minute)
		if err := l.ApplyChannel(ctx); err != nil {
			l.log.Printf("applying the channel: %v", err)
		}
		cancel()
	}
}

// ApplyChannel is one turn of kOps' channels, with its own code, over a copy of the manifests that has the lab's
// stand-ins. So it prunes, makes an add-on's CA, notes each hash on the namespace, and never removes an add-on.
func (l *Lab) ApplyChannel(ctx context.Context) error {
	l.channelLock.Lock()
	defer l.channelLock.Unlock()
	menu, err := l.readChannel(ctx)
	if err != nil {
		return err
	}
	system, err := l.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return err
	}
	installed := channels.FindChannelVersions(system)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(menu.Addons)) {
		if !l.runsAddon(name) {
			continue
		}
		if err := l.updateAddon(ctx, menu.Addons[name], installed[name]); err != nil {
			errs = append(errs, fmt.Errorf("the add-on %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (l *Lab) readChannel(ctx context.Context) (*channels.AddonMenu, error) {
	data, err := l.readState(ctx, channelFile)
	if err != nil {
		return nil, err
	}
	addons, err := channels.ParseAddons("s3://"+stateBucket+"/"+ClusterName+"/"+channelFile, &url.URL{Scheme: "file", Path: filepath.Join(l.work, channelFile)}, data)
	if err != nil {
		return nil, err
	}
	server, err := l.Client.Discovery().ServerVersion()
	if err != nil {
		return nil, err
	}
	version, err := semver.ParseTolerant(server.GitVersion)
	if err != nil {
		return nil, err
	}
	version.Pre = nil
	return addons.GetCurrent(version)
}

func (l *Lab) updateAddon(ctx context.Context, addon *channels.Addon, installed *channels.ChannelVersion) error {
	config := l.ServerConfig(Instance{IP: serviceIP})
	certificates, err := certmanager.NewForConfig(config)
	if err != nil {
		return err
	}
	if update, err := addon.GetRequiredUpdates(ctx, l.Client, certificates, installed); update == nil {
		return err
	}
	if err := l.copyManifest(ctx, "addons/"+*addon.Spec.Manifest); err != nil {
		return err
	}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(l.Client.Discovery()))
	pruner, applier := &channels.Pruner{Client: objects, RESTMapper: mapper}, &channels.ClientApplier{Client: objects, RESTMapper: mapper}
	if _, err := addon.EnsureUpdated(ctx, vfs.Context, l.Client, certificates, pruner, applier, installed); err != nil {
		return err
	}
	l.log.Printf("applied the add-on %s", addon.Name)
	return nil
}

func (l *Lab) copyManifest(ctx context.Context, name string) error {
	rendered, err := l.readState(ctx, name)
	if err != nil {
		return err
	}
	manifest, err := l.withStandIns(rendered)
	if err != nil {
		return err
	}
	copied := disk{root: l.work}
	copied.write(name, []byte(manifest))
	return copied.err
}
