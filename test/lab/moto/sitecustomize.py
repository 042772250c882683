"""Corrections that let kOps run against moto. Python loads this file at start-up."""

import threading

from moto.autoscaling.models import InstanceState
from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.models.security_groups import SecurityGroupRule
from moto.ec2.models.subnets import Subnet
from moto.ec2.utils import parse_user_data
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


one_at_a_time = threading.Lock()


@around(DomainDispatcherApplication, "__call__")
def serialise(call, self, environ, start_response):
    """moto's state has no locks, and kOps sends many requests at once."""
    with one_at_a_time:
        return call(self, environ, start_response)
