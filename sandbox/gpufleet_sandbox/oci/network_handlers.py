"""Stand-ins for a VCN and its parts."""

from ipaddress import IPv4Network

from gpufleet_sandbox.oci.stored import Stored
from gpufleet_sandbox.oci.tenancy import Object, Tenancy, invalid, kind_of
from gpufleet_sandbox.plugins.handler import Handlers, Resource


class _Subnet(Stored):
    def make(self, resource: Resource, body: Object) -> Object:
        cidr, vcn = IPv4Network(body["cidrBlock"]), self.tenancy.get(body["vcnId"])
        if not any(cidr.subnet_of(IPv4Network(block)) for block in vcn.get("cidrBlocks") or [vcn["cidrBlock"]]):
            raise invalid(f"Specified CIDR {cidr} is not contained in its respective VCN CIDR blocks.")
        for other in self.tenancy.all("subnet"):
            if other["vcnId"] == vcn["id"] and cidr.overlaps(IPv4Network(other["cidrBlock"])):
                raise invalid(f"The requested CIDR {cidr} is invalid: subnet {other['id']} overlaps with this CIDR.")
        return super().make(resource, body)


class _RouteTable(Stored):
    def make(self, resource: Resource, body: Object) -> Object:
        self._check(body)
        return super().make(resource, body)

    def change(self, resource: Resource, stored: Object, body: Object) -> None:
        self._check(body)
        super().change(resource, stored, body)

    def _check(self, table: Object) -> None:
        attached = {(one["drgId"], one["networkDetails"]["id"]) for one in self.tenancy.all("drgattachment")}
        for rule in table.get("routeRules") or ():
            target = rule["networkEntityId"]
            if kind_of(target) == "drg" and (target, table["vcnId"]) not in attached:
                raise invalid(f"The DRG {target} is not attached to this VCN.")
            if (kind_of(target) == "servicegateway") != (rule.get("destinationType") == "SERVICE_CIDR_BLOCK"):
                raise invalid("Only a service gateway takes a service CIDR, and it takes nothing else.")


class _SecurityGroup(Stored):
    def end(self, resource: Resource, stored: Object) -> None:
        super().end(resource, stored)
        for rule in self.tenancy.all("securityrule"):
            if rule["networkSecurityGroupId"] == stored["id"]:
                self.tenancy.remove(rule["id"])


def network_handlers(tenancy: Tenancy) -> Handlers:
    subnet_fixed = ("vcnId", "dnsLabel", "availabilityDomain", "prohibitPublicIpOnVnic", "prohibitInternetIngress")
    handlers = {
        "Vcn": Stored(tenancy, "vcn", ("dnsLabel", "cidrBlock")),
        "Subnet": _Subnet(tenancy, "subnet", subnet_fixed),
        "NatGateway": Stored(tenancy, "natgateway", ("vcnId", "publicIpId")),
        "ServiceGateway": Stored(tenancy, "servicegateway", ("vcnId",)),
        "InternetGateway": Stored(tenancy, "internetgateway", ("vcnId",)),
        "DrgAttachment": Stored(tenancy, "drgattachment", ("drgId", "vcnId", "networkDetails.id")),
        "RouteTable": _RouteTable(tenancy, "routetable", ("vcnId",)),
        "SecurityList": Stored(tenancy, "securitylist", ("vcnId",)),
        "NetworkSecurityGroup": _SecurityGroup(tenancy, "networksecuritygroup", ("vcnId",)),
        "NetworkSecurityGroupSecurityRule": Stored(tenancy, "securityrule", ("networkSecurityGroupId",)),
    }
    return {f"oci:Core/{name[0].lower()}{name[1:]}:{name}": handler for name, handler in handlers.items()}
