package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
)

// Role is that of an instance group, as the state store's folders spell it.
type Role string

// The roles of the lab's instance groups.
const (
	RoleControlPlane Role = "control-plane"
	RoleAPIServer    Role = "apiserver"
	RoleNode         Role = "node"
)

// The EC2 tags that name an instance's group, and those from which kops-controller takes its Node's labels.
const (
	groupTag       = "kops.k8s.io/instancegroup"
	labelTagPrefix = "k8s.io/cluster-autoscaler/node-template/label/"
)

// shutdownDelay is how long a terminated instance goes on running, and signing.
const shutdownDelay = time.Second

// Instance is an EC2 instance of the cluster.
type Instance struct {
	ID         string // also its Node's name
	Group      string
	Role       Role
	Zone, IP   string
	Issuers    []string // what its API server was started with, in flag order
	Keys       []string // the kids that its API server accepts, the one that it signs with first
	Launched   time.Time
	Terminated bool

	labels map[string]string // those that its Node gets
}

// Instances lists every instance launched so far, oldest first.
func (l *Lab) Instances() []Instance {
	l.mu.Lock()
	defer l.mu.Unlock()
	var instances []Instance
	for _, m := range l.machines {
		instances = append(instances, m.Instance)
	}
	return instances
}

// Servers lists the instances that run an API server and are not terminated, oldest first.
func (l *Lab) Servers() []Instance {
	return slices.DeleteFunc(l.Instances(), func(i Instance) bool { return i.Terminated || i.Role == RoleNode })
}

// Workers lists the instances of role Node that are not terminated, oldest first.
func (l *Lab) Workers() []Instance {
	return slices.DeleteFunc(l.Instances(), func(i Instance) bool { return i.Terminated || i.Role != RoleNode })
}

// Terminate ends an instance without a drain, as the autoscaler would. Its replacement is booting on return: see Settle.
func (l *Lab) Terminate(ctx context.Context, id string) error {
	if _, err := ec2.NewFromConfig(l.moto).TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}}); err != nil {
		return err
	}
	return l.syncFleet(ctx)
}

func (l *Lab) all() []*machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.machines)
}

func (l *Lab) running() []*machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.machines), func(m *machine) bool { return m.Terminated })
}

func (l *Lab) machine(id string) *machine {
	for _, m := range l.all() {
		if m.ID == id {
			return m
		}
	}
	return nil
}

// syncFleet shuts down the machines of terminated instances and boots those of new ones, and updates the load balancer.
func (l *Lab) syncFleet(ctx context.Context) error {
	l.fleetLock.Lock()
	defer l.fleetLock.Unlock()
	described, err := ec2.NewFromConfig(l.moto).DescribeInstances(ctx, &ec2.DescribeInstancesInput{
		Filters: []ec2types.Filter{{Name: aws.String("instance-state-name"), Values: []string{"pending", "running"}}},
	})
	if err != nil {
		return err
	}
	var instances []Instance
	for _, reservation := range described.Reservations {
		for _, instance := range reservation.Instances {
			instances = append(instances, describe(instance))
		}
	}

	for _, m := range l.running() {
		if !slices.ContainsFunc(instances, func(i Instance) bool { return i.ID == m.ID }) {
			l.mu.Lock()
			m.Terminated = true
			l.mu.Unlock()
			l.log.Printf("%s: terminated", m.ID)
			l.checkQuorum(m)
			time.AfterFunc(shutdownDelay, func() { l.fail(l.shutDown(m)) })
		}
	}
	var errs []error
	for _, instance := range instances {
		if l.machine(instance.ID) == nil {
			if err := l.launch(ctx, instance); err != nil {
				errs = append(errs, fmt.Errorf("booting %s of %s: %w", instance.ID, instance.Group, err))
			}
		}
	}
	return errors.Join(append(errs, l.syncTargets(ctx))...)
}

func describe(instance ec2types.Instance) Instance {
	i := Instance{ID: *instance.InstanceId, Zone: *instance.Placement.AvailabilityZone, IP: *instance.PrivateIpAddress}
	// The cloud controller sets these.
	i.labels = map[string]string{
		corev1.LabelTopologyZone: i.Zone, corev1.LabelTopologyRegion: Region, corev1.LabelInstanceTypeStable: string(instance.InstanceType),
	}
	for _, tag := range instance.Tags {
		if label, ok := strings.CutPrefix(*tag.Key, labelTagPrefix); ok {
			i.labels[label] = aws.ToString(tag.Value)
		}
		switch *tag.Key {
		case groupTag:
			i.Group = *tag.Value
		case "k8s.io/role/control-plane":
			i.Role = RoleControlPlane
		case "k8s.io/role/apiserver":
			i.Role = RoleAPIServer
		case "k8s.io/role/node":
			i.Role = RoleNode
		}
	}
	return i
}

// launch does what nodeup does on a new instance.
func (l *Lab) launch(ctx context.Context, instance Instance) error {
	m := &machine{Instance: instance, number: len(l.all()) + 1}
	m.Launched = time.Now()
	m.alive, m.die = context.WithCancel(l.ctx)
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.machines = append(l.machines, m)
	}()

	config, err := l.nodeupConfig(ctx, instance)
	if errors.Is(err, errConfigChanged) {
		l.log.Printf("%s: doesn't boot: %v", m.ID, err)
		return nil
	}
	if err != nil {
		return err
	}
	if config.APIServerConfig != nil {
		server := config.APIServerConfig.KubeAPIServer
		m.Issuers = append([]string{*server.ServiceAccountIssuer}, server.AdditionalServiceAccountIssuers...)
		if m.Keys, err = l.serverKeys(ctx, config); err != nil {
			return err
		}
	}
	l.log.Printf("%s: booting in %s at %s with issuers %q and keys %.8q", m.ID, m.Group, m.IP, m.Issuers, m.Keys)
	if err := l.provision(ctx, m, config); err != nil {
		return err
	}
	if err := l.boot(ctx, m); err != nil {
		return err
	}
	if m.Role != RoleNode {
		go l.watchServer(m)
	}
	go l.labelNode(m)
	return nil
}
