"""A program's resources and the links between them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpufleet_policies.resources import Resource

FLEET = "gpufleet:index:GpuFleet"
OPERATORS = "gpufleet:index:GpuOperators"
ROSA_POOL = "gpufleet:index:RosaGpuPool"
OKE_POOL = "gpufleet:index:OkeGpuPool"
HOST_POOL = "gpufleet:index:GpuHostPool"
POOL_COMPONENTS = (ROSA_POOL, OKE_POOL, HOST_POOL)


class Graph:
    def __init__(self, resources: Iterable[Resource]) -> None:
        self.by_urn = {resource.urn: resource for resource in sorted(resources, key=lambda resource: resource.urn)}
        self._by_type: dict[str, list[Resource]] = defaultdict(list)
        self._users: dict[str, dict[str, Resource]] = defaultdict(dict)
        for resource in self.by_urn.values():
            self._by_type[resource.type].append(resource)
            for urns in resource.input_dependencies.values():
                for urn in urns:
                    self._users[urn][resource.urn] = resource

    def of_type(self, *types: str) -> list[Resource]:
        return [resource for type_ in types for resource in self._by_type.get(type_, ())]

    def sources(self, resource: Resource, *types: str) -> list[Resource]:
        """The resources of these types whose outputs `resource` takes as inputs."""
        urns = sorted({urn for urns in resource.input_dependencies.values() for urn in urns})
        return [self.by_urn[urn] for urn in urns if urn in self.by_urn and self.by_urn[urn].type in types]

    def users(self, resource: Resource, *types: str) -> list[Resource]:
        """The resources of these types that take an output of `resource` as an input."""
        return [user for user in self._users.get(resource.urn, {}).values() if user.type in types]

    def lineage(self, resource: Resource) -> Iterator[Resource]:
        """The resource, its parent, and so on up."""
        current: Resource | None = resource
        while current is not None:
            yield current
            current = self.by_urn.get(current.parent or "")

    def pool_component(self, resource: Resource) -> Resource | None:
        return next((above for above in self.lineage(resource) if is_pool_component(above)), None)

    def provider(self, resource: Resource) -> Resource | None:
        return self.by_urn.get(resource.provider or "")


def is_pool_component(resource: Resource) -> bool:
    return resource.type in POOL_COMPONENTS and resource.get("type") is not None


def is_within(resource: Resource, *types: str) -> bool:
    """Read from the URN, so it also works on a resource that CrossGuard shows alone."""
    return any(type_ in types for type_ in _type_chain(resource))


def is_ours(resource: Resource) -> bool:
    """Whether one of gpufleet's components made it."""
    return any(type_.startswith("gpufleet:") for type_ in _type_chain(resource))


def _type_chain(resource: Resource) -> list[str]:
    return resource.urn.split("::")[2].split("$") if resource.urn else []
