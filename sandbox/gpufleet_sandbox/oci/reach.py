"""Whether a node's packets get through a VCN that the stack made. An existing VCN lets everything through."""

from gpufleet_sandbox.oci.tenancy import EXISTING_VCN, Object, Tenancy, kind_of

_ANYWHERE = "0.0.0.0/0"


def reaches_cluster(tenancy: Tenancy, vnic: Object, cluster: Object, needs_internet: bool) -> bool:
    subnet = tenancy.subnet(vnic["subnetId"])
    if subnet["vcnId"] != cluster["vcnId"] or subnet["vcnId"] == EXISTING_VCN:
        return bool(subnet["vcnId"] == cluster["vcnId"])
    nodes, endpoint = vnic.get("nsgIds") or [], cluster["endpointConfig"].get("nsgIds") or []
    flows = [(nodes, endpoint, 6443), (nodes, endpoint, 12250), (endpoint, nodes, 10250)]
    if not all(
        _allows(tenancy, "EGRESS", a, b, port) and _allows(tenancy, "INGRESS", b, a, port) for a, b, port in flows
    ):
        return False
    routes = tenancy.get(subnet["routeTableId"]).get("routeRules") or () if subnet.get("routeTableId") else ()
    has_nat = any(r["destination"] == _ANYWHERE and kind_of(r["networkEntityId"]) == "natgateway" for r in routes)
    return not needs_internet or (has_nat and _allows(tenancy, "EGRESS", nodes, [], 443))


def _allows(tenancy: Tenancy, direction: str, groups: list[str], peers: list[str], port: int) -> bool:
    for rule in tenancy.all("securityrule"):
        ports = (rule.get("tcpOptions") or {}).get("destinationPortRange") or {"min": port, "max": port}
        if (
            rule["direction"] == direction
            and rule["networkSecurityGroupId"] in groups
            and rule.get("destination" if direction == "EGRESS" else "source") in (*peers, _ANYWHERE)
            and rule["protocol"] in ("all", "6")
            and ports["min"] <= port <= ports["max"]
        ):
            return True
    return False
