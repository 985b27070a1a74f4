"""What a host on EC2 can reach, and the parts of S3, SSM and EC2 that only plain hosts call."""

import hashlib
import json
from fnmatch import fnmatchcase
from typing import Any

from werkzeug.wrappers import Request, Response

from gpufleet_sandbox.aws.faults import AwsFault
from gpufleet_sandbox.aws.simulator import AwsSimulator
from gpufleet_sandbox.aws.world import Ec2World
from gpufleet_sandbox.hosts.ec2_lists import add_lists
from gpufleet_sandbox.hosts.ec2_machines import UBUNTU_AMI, Ec2Machines
from gpufleet_sandbox.hosts.ec2_records import Records, plain_handlers
from gpufleet_sandbox.hosts.premises import Host, Premises
from gpufleet_sandbox.plugins.handler import Handlers
from gpufleet_sandbox.simulation import Context

Params = dict[str, Any]
_UBUNTU = "/aws/service/canonical/ubuntu/server/{}/stable/current/{}/hvm/ebs-{}/ami-id"
_PUBLIC_PARAMETERS = [
    _UBUNTU.format(release, arch, disk)
    for release, disk in (("22.04", "gp2"), ("24.04", "gp3"))
    for arch in ("amd64", "arm64")
]


class Ec2Premises(Premises):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._aws = context.simulator(AwsSimulator)
        self.records = Records()
        self.machines = Ec2Machines(self._aws, self.records)
        self.ubuntu_build = 1  # raise it to have Canonical publish new images
        self._reports: dict[str, str] = {}  # by bucket and key
        self._aws.operations["ssm", "GetParameter"] = self._get_parameter
        self._aws.operations["ec2", "DescribeImages"] = self._describe_images
        add_lists(self._aws, self.records)
        self.s3_url = context.serve(Request.application(self._s3), lambda _, status: _s3_error("SlowDown", 503))

    def handlers(self) -> Handlers:
        return {**plain_handlers(self.records), **self.machines.handlers()}

    def hosts(self) -> list[Host]:
        return self.machines.running()

    def get(self, host: Host, bucket: str, key: str) -> str | None:
        return self._object(f"{bucket}/{key}") if self._may(host, "s3:GetObject", f"s3:::{bucket}/{key}") else None

    def put(self, host: Host, bucket: str, key: str, text: str) -> None:
        if self._may(host, "s3:PutObject", f"s3:::{bucket}/{key}"):
            self._reports[f"{bucket}/{key}"] = text

    def has_secret(self, host: Host, reference: str) -> bool:
        parameter = f"ssm:{self._aws.region}:{self._aws.account}:parameter{reference}"
        return reference in self.records.of("Parameter") and self._may(host, "ssm:GetParameter", parameter)

    def file_system(self, source: str) -> frozenset[str] | None:
        served = {f"{one['ipAddress']}:/": one["securityGroups"] for one in self.records.of("MountTarget").values()}
        for one in self.records.of("LustreFileSystem").values():
            served[f"{one['dnsName']}@tcp:/{one['mountName']}"] = one["securityGroupIds"]
        return frozenset(served[source]) if source in served else None

    def has_disk(self, host: Host, device: str) -> bool:
        attached = (
            one["volumeId"] for one in self.records.of("VolumeAttachment").values() if one["instanceId"] == host.id
        )
        return any(device.endswith(f"_{volume.replace('-', '')}") for volume in attached)

    def admits_members(self, firewall: str) -> bool:
        rules = self.records.of("SecurityGroup").get(firewall, {}).get("ingress", ())
        return any(rule.get("self") and rule["protocol"] == "-1" for rule in rules)

    def leftovers(self) -> list[str]:
        made = [f"{kind} {id}" for kind in list(self.records.by_kind) for id in self.records.of(kind)]
        return [*made, *(f"host {host.id}" for host in self.hosts())]

    def _may(self, host: Host, action: str, resource: str) -> bool:
        role = self.records.of("InstanceProfile").get(host.identity, {}).get("role")
        return any(
            statement["Action"] == action and fnmatchcase(resource, pattern.split(":", 2)[2])
            for policy in self.records.of("RolePolicy").values()
            if policy["role"] == role
            for statement in json.loads(policy["policy"])["Statement"]
            for pattern in statement["Resource"]
        )

    def _object(self, path: str) -> str | None:
        return self.records.of("BucketObjectv2").get(path, {}).get("content") or self._reports.get(path)

    def _s3(self, request: Request) -> Response:
        path = request.path.removeprefix("/")
        if any(fnmatchcase("s3:GetObject", denied) for denied in self._context.world.section(Ec2World).denied):
            return _s3_error("AccessDenied", 403)
        if path.partition("/")[0] not in self.records.of("Bucket"):
            return _s3_error("NoSuchBucket", 404)
        if "location" in request.args:
            return Response("<LocationConstraint/>", mimetype="text/xml")
        return _s3_error("NoSuchKey", 404) if (text := self._object(path)) is None else Response(text)

    def _get_parameter(self, params: Params) -> Params:
        if params["Name"] not in _PUBLIC_PARAMETERS:
            raise AwsFault("ParameterNotFound", f"{params['Name']} was not found.")
        build = hashlib.sha256(f"{params['Name']} {self.ubuntu_build}".encode()).hexdigest()[:10]
        return {"Parameter": {"Name": params["Name"], "Value": f"{UBUNTU_AMI}{build}"}}

    def _describe_images(self, params: Params) -> Params:
        """An image is Ubuntu 22.04, unless its id says `rhel`."""
        missing = self._context.world.section(Ec2World).missing
        wanted = [id for found in params["Filters"] for id in found["Values"] if id not in missing]
        names = {id: "RHEL-9.4" if "rhel" in id else "Deep Learning Base GPU AMI (Ubuntu 22.04)" for id in wanted}
        return {"Images": [{"ImageId": id, "Name": name, "RootDeviceName": "/dev/sda1"} for id, name in names.items()]}


def _s3_error(code: str, status: int) -> Response:
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status, mimetype="text/xml")
