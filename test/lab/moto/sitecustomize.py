"""Corrections that let kOps run against moto. Python loads this file at start-up."""

import threading

from moto.autoscaling.models import AutoScalingBackend, InstanceState
from moto.ec2.models.elastic_network_interfaces import NetworkInterface
from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.models.security_groups import SecurityGroupRule
from moto.ec2.models.subnets import Subnet
from moto.ec2.utils import parse_user_data
from moto.elbv2.models import ELBv2Backend, FakeTargetGroup
from moto.moto_server.werkzeug_app import DomainDispatcherApplication


def around(cls, name):
    """Replace a method with a function that takes the original as its first argument."""
    original = getattr(cls, name)

    def install(function):
        setattr(cls, name, lambda *args, **kwargs: function(original, *args, **kwargs))

    return install


@around(SecurityGroupRule, "__init__")
def rule_without_ports(init, self, ec2_backend, ip_protocol, group_id, from_port, to_port, *args, **kwargs):
    """Protocols such as IP-in-IP, which calico uses, have no ports."""
    if from_port is None and to_port is None:
        init(self, ec2_backend, ip_protocol, group_id, -1, -1, *args, **kwargs)
        self.from_port = self.to_port = None
    else:
        init(self, ec2_backend, ip_protocol, group_id, from_port, to_port, *args, **kwargs)


# kOps reads this without checking that it is there.
Subnet.private_dns_name_options_on_launch = {
    "HostnameType": "resource-name",
    "EnableResourceNameDnsARecord": True,
    "EnableResourceNameDnsAAAARecord": False,
}


@around(InstanceState, "__init__")
def remember_template(init, self, *args, **kwargs):
    """An instance keeps the launch template version that it started with."""
    init(self, *args, **kwargs)
    group = self.auto_scaling_group
    template = group.ec2_launch_template
    self.started_with = template and {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": template.get_version(group.launch_template_version).number,
    }


InstanceState.launch_template = property(lambda self: self.started_with)


@around(LaunchTemplate, "create_version")
def parse_later_user_data(create_version, self, data, description):
    """moto only parses the user data of a template's first version."""
    if isinstance(data.get("UserData"), str):
        data["UserData"] = parse_user_data(data["UserData"])
    return create_version(self, data, description)


@around(ELBv2Backend, "create_load_balancer")
def add_interfaces(create, self, *args, **kwargs):
    """A network load balancer has an interface in each subnet. Without DNS, kOps gives their addresses to the workers."""
    balancer = create(self, *args, **kwargs)
    description = f"ELB net/{balancer.name}/{balancer.arn.rpartition('/')[2]}"
    for subnet in balancer.subnets:
        interface = self.ec2_backend.create_network_interface(subnet, None, description=description)
        interface.interface_type = "network_load_balancer"
    return balancer


@around(NetworkInterface, "get_filter_value")
def filter_by_type(get, self, name, *args):
    return self.interface_type if name == "interface-type" else get(self, name, *args)


@around(FakeTargetGroup, "deregister")
def deregister_again(deregister, self, targets):
    """Deregistering a target twice is no error."""
    deregister(self, [target for target in targets if target["Id"] in self.targets])


@around(FakeTargetGroup, "deregister_terminated_instances")
def finish_draining(_, self, ids):
    """moto leaves a terminated target draining for ever."""
    self.deregister([{"Id": instance} for instance in ids])


@around(AutoScalingBackend, "update_attached_target_groups")
def register_once(_, self, name):
    """A group registers an instance that joins, and deregisters one that leaves. moto registers all after any change."""
    group = self.autoscaling_groups[name]
    before = getattr(group, "registered", set())
    group.registered = {(arn, state.instance.id) for arn in group.target_group_arns for state in group.instance_states}
    for arn, instance in group.registered - before:
        self.elbv2_backend.register_targets(arn, [{"Id": instance}])
    for arn, instance in before - group.registered:
        self.elbv2_backend.deregister_targets(arn, [{"Id": instance}])


@around(AutoScalingBackend, "notify_terminate_instances")
def register_replacements(notify, self, ids):
    """moto doesn't register the instance that replaces a terminated one."""
    notify(self, ids)
    for name in self.autoscaling_groups:
        self.update_attached_target_groups(name)


one_at_a_time = threading.Lock()


@around(DomainDispatcherApplication, "__call__")
def serialise(call, self, environ, start_response):
    """moto's state has no locks, and kOps sends many requests at once."""
    with one_at_a_time:
        return call(self, environ, start_response)
