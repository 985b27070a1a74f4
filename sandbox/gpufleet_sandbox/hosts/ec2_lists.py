"""The calls that list what the stand-ins have made, for a search after a killed update."""

from functools import partial
from typing import Any

from gpufleet_sandbox.aws.simulator import AwsSimulator
from gpufleet_sandbox.hosts.ec2_records import Records

Params = dict[str, Any]

# By call: the kind of record, the list in the answer, and the key of each item's id.
_LISTS = {
    ("ec2", "DescribeVolumes"): ("Volume", "Volumes", "VolumeId"),
    ("ec2", "DescribeLaunchTemplates"): ("LaunchTemplate", "LaunchTemplates", "LaunchTemplateId"),
    ("ec2", "DescribePlacementGroups"): ("PlacementGroup", "PlacementGroups", "GroupName"),
    ("elasticfilesystem", "DescribeFileSystems"): ("FileSystem", "FileSystems", "FileSystemId"),
    ("elasticfilesystem", "DescribeMountTargets"): ("MountTarget", "MountTargets", "MountTargetId"),
    ("fsx", "DescribeFileSystems"): ("LustreFileSystem", "FileSystems", "FileSystemId"),
    ("iam", "ListRoles"): ("Role", "Roles", "RoleName"),
    ("iam", "ListInstanceProfiles"): ("InstanceProfile", "InstanceProfiles", "InstanceProfileName"),
    ("ssm", "DescribeParameters"): ("Parameter", "Parameters", "Name"),
}


def add_lists(aws: AwsSimulator, records: Records) -> None:
    def kept(kind: str) -> dict[str, Params]:
        # These run under the AWS simulator's lock, which a launch takes after ours. So they take none.
        return dict(records.by_kind.get(kind, {}))

    def tags(found: Params) -> Params:
        return {"Tags": [{"Key": key, "Value": value} for key, value in found.get("tags", {}).items()]}

    def listed(kind: str, items: str, id_key: str, params: Params) -> Params:
        attached = {
            one["volumeId"]: {"Attachments": [{"Device": "/dev/sdf"}]} for one in kept("VolumeAttachment").values()
        }
        return {items: [{id_key: id, **tags(found), **attached.get(id, {})} for id, found in kept(kind).items()]}

    def security_groups(params: Params) -> Params:
        groups = {**{id: {} for id in aws.network.security_groups()}, **kept("SecurityGroup")}
        return {"SecurityGroups": [{"GroupId": id, "VpcId": aws.network.vpc_id, **tags(g)} for id, g in groups.items()]}

    aws.operations |= {call: partial(listed, *shape) for call, shape in _LISTS.items()}
    aws.operations["ec2", "DescribeSecurityGroups"] = security_groups
    aws.operations["iam", "ListRoleTags"] = lambda params: tags(kept("Role")[params["RoleName"]])
    aws.operations["iam", "ListInstanceProfileTags"] = lambda params: tags(
        kept("InstanceProfile")[params["InstanceProfileName"]]
    )
