"""Stand-ins for the AWS resources of plain hosts that only have to be remembered."""

import json
import secrets
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass

from gpufleet_sandbox.plugins.handler import Handler, Properties, ProviderError, Resource


class Records:
    """Inputs and outputs together, by the last word of the type, and by id."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_kind: dict[str, dict[str, Properties]] = {}

    def of(self, kind: str) -> dict[str, Properties]:
        with self.lock:
            return dict(self.by_kind.get(kind, {}))

    def users_of(self, id: str) -> list[str]:
        with self.lock:
            everything = [(other, found) for kind in self.by_kind.values() for other, found in kind.items()]
        return [other for other, found in everything if other != id and f'"{id}"' in json.dumps(found)]


def made_up(prefix: str) -> str:
    return f"{prefix}-0{secrets.token_hex(8)}"


def autonamed(resource: Resource) -> str:
    return f"{resource.name}-{secrets.token_hex(4)[:7]}"


@dataclass
class Recorded(Handler):
    records: Records
    identify: Callable[[Resource], str]
    replace_on: Collection[str] = ()
    outputs: Callable[[str, Properties], Properties] = lambda id, last: {}  # from the id and the last outputs
    volatile_outputs: Collection[str] = ()
    secret_outputs: Collection[str] = ()
    held_while_used: bool = False
    owns: tuple[str, str] | None = None  # the kind that goes with it, and that kind's input that names it
    repeatable: bool = False  # a second create overwrites the first

    def create(self, resource: Resource) -> tuple[str, Properties]:
        with self.records.lock:
            id = self.identify(resource)
            if id in self._kind(resource) and not self.repeatable:
                raise ProviderError(f"{id} already exists.")
            return id, self._keep(id, resource, self.outputs(id, {}))

    def read(self, resource: Resource) -> Properties | None:
        return self._kind(resource).get(resource.id)

    def update(self, resource: Resource) -> Properties:
        with self.records.lock:
            return self._keep(resource.id, resource, self.outputs(resource.id, resource.state))

    def delete(self, resource: Resource) -> None:
        with self.records.lock:
            if self.owns:
                kind, link = self.owns
                others = {id: one for id, one in self.records.of(kind).items() if one[link] != resource.id}
                self.records.by_kind[kind] = others
            if self.held_while_used and (users := self.records.users_of(resource.id)):
                raise ProviderError(f"DependencyViolation: {resource.id} is used by {', '.join(users)}.")
            self._kind(resource).pop(resource.id, None)

    def _kind(self, resource: Resource) -> dict[str, Properties]:
        return self.records.by_kind.setdefault(resource.type.rpartition(":")[2], {})

    def _keep(self, id: str, resource: Resource, outputs: Properties) -> Properties:
        self._kind(resource)[id] = {**resource.inputs, **outputs}
        return outputs


def plain_handlers(records: Records) -> dict[str, Handler]:
    """`replace_on` lists what Terraform's AWS provider marks ForceNew, of the inputs that we set."""

    def new(prefix: str) -> Callable[[Resource], str]:
        return lambda resource: made_up(prefix)

    def named(id: str, last: Properties) -> Properties:
        return {"name": id}

    def counting(name: str) -> Callable[[str, Properties], Properties]:
        return lambda id, last: {name: last.get(name, 0) + 1}

    return {
        "aws:s3/bucket:Bucket": Recorded(
            records, lambda r: r.inputs["bucket"], ("bucket",), owns=("BucketObjectv2", "bucket")
        ),
        "aws:s3/bucketObjectv2:BucketObjectv2": Recorded(
            records, lambda r: f"{r.inputs['bucket']}/{r.inputs['key']}", ("bucket", "key"), repeatable=True
        ),
        "aws:ssm/parameter:Parameter": Recorded(
            records, lambda r: r.inputs["name"], ("name",), counting("version"), ("version",), ("value",)
        ),
        "aws:iam/role:Role": Recorded(records, autonamed, (), named, held_while_used=True, owns=("RolePolicy", "role")),
        "aws:iam/rolePolicy:RolePolicy": Recorded(records, autonamed, ("role",), named),
        "aws:iam/instanceProfile:InstanceProfile": Recorded(records, autonamed, (), named),
        "aws:ec2/securityGroup:SecurityGroup": Recorded(
            records, new("sg"), ("vpcId", "description"), held_while_used=True
        ),
        "aws:ec2/placementGroup:PlacementGroup": Recorded(
            records, autonamed, ("strategy",), named, held_while_used=True
        ),
        "aws:ec2/launchTemplate:LaunchTemplate": Recorded(
            records, new("lt"), (), counting("latestVersion"), ("latestVersion",)
        ),
        "aws:ebs/volume:Volume": Recorded(records, new("vol"), ("availabilityZone", "encrypted"), held_while_used=True),
        "aws:ec2/volumeAttachment:VolumeAttachment": Recorded(
            records, lambda r: f"vai-{r.inputs['volumeId']}", ("deviceName", "instanceId", "volumeId")
        ),
        "aws:efs/fileSystem:FileSystem": Recorded(records, new("fs"), ("encrypted",), held_while_used=True),
        "aws:efs/mountTarget:MountTarget": Recorded(
            records, new("fsmt"), ("fileSystemId", "subnetId"), lambda id, last: {"ipAddress": "10.0.0.250"}
        ),
        "aws:fsx/lustreFileSystem:LustreFileSystem": Recorded(
            records,
            new("fs"),
            ("subnetIds", "securityGroupIds", "deploymentType"),
            lambda id, last: {"dnsName": f"{id}.fsx.sandbox.invalid", "mountName": id[-8:]},
        ),
    }
