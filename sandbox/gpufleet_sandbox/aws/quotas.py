"""Service Quotas, for EC2's vCPU limits on the families that GPU fleets use."""

import re
import secrets
from datetime import UTC, datetime
from typing import Any

from gpufleet_sandbox.aws.faults import AwsFault
from gpufleet_sandbox.aws.world import Ec2World
from gpufleet_sandbox.simulation import Context

Params = dict[str, Any]
AMPLE = 100_000
# On-demand and spot, by what a type's name starts with.
_CODES = {
    r"(g|gr|vt)[0-9]": ("L-DB2E81BA", "L-3819A6DF"),
    r"p[0-9]": ("L-417A185B", "L-7212CCBC"),
    r"([acdhimrtz]|im|is)[0-9]": ("L-1216C47A", "L-34B43A08"),
}
_P5_SPOT = "L-C4BD4855"  # exists only where the world gives it a value
_ALREADY_ASKED = 64


class Quotas:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._requests: list[Params] = []

    @property
    def _world(self) -> Ec2World:
        return self._context.world.section(Ec2World)

    def code_of(self, instance_type: str, spot: bool) -> str | None:
        if spot and instance_type.startswith("p5") and _P5_SPOT in self._world.quotas:
            return _P5_SPOT
        return next((codes[spot] for family, codes in _CODES.items() if re.match(family, instance_type)), None)

    def limit(self, code: str) -> int:
        granted = [request["DesiredValue"] for request in self.requests(code) if request["Status"] == "APPROVED"]
        return int(max([self._world.quotas.get(code, AMPLE), *granted]))

    def requests(self, code: str) -> list[Params]:
        own = [request for request in self._requests if request["QuotaCode"] == code]
        if not own and code in self._world.open_requests:
            own.append(self._file(code, self._world.quotas.get(code, AMPLE) + _ALREADY_ASKED))
        for request in own:
            if request["Status"] == "PENDING":
                request["Status"] = self._world.answer.upper()
        return own

    def get(self, params: Params) -> Params:
        code = self._known(params)
        return {"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": float(self.limit(code))}}

    def get_default(self, params: Params) -> Params:
        code = self._known(params)
        standard = code in (self.code_of("m5.large", False), self.code_of("m5.large", True))
        return {"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": 5.0 if standard else 0.0}}

    def history(self, params: Params) -> Params:
        return {"RequestedQuotas": self.requests(self._known(params))}

    def request_increase(self, params: Params) -> Params:
        code = self._known(params)
        if any(request["Status"] == "PENDING" for request in self.requests(code)):
            raise AwsFault("ResourceAlreadyExistsException", "Only one open request is allowed for each quota.")
        if params["DesiredValue"] <= self.limit(code):
            raise AwsFault("IllegalArgumentException", "The value must be greater than the current quota value.")
        return {"RequestedQuota": dict(self._file(code, params["DesiredValue"]))}

    def _file(self, code: str, desired: float) -> Params:
        request = {"Id": secrets.token_hex(20), "ServiceCode": "ec2", "QuotaCode": code, "Status": "PENDING"}
        self._requests.append({**request, "DesiredValue": float(desired), "Created": datetime.now(UTC)})
        return self._requests[-1]

    def _known(self, params: Params) -> str:
        code = str(params["QuotaCode"])
        listed = code in self._world.quotas or any(code in codes for codes in _CODES.values())
        if params["ServiceCode"] != "ec2" or not listed:
            raise AwsFault("NoSuchResourceException", "The specified quota does not exist.")
        return code
