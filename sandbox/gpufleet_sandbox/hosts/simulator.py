"""Plain hosts, on top of their cloud's simulator."""

from collections.abc import Mapping

from gpufleet_sandbox.hosts.boot import Boots
from gpufleet_sandbox.hosts.premises import Premises
from gpufleet_sandbox.plugins.handler import Handlers
from gpufleet_sandbox.simulation import Simulator

_SECONDS_A_RUN = 0.3


class HostsSimulator(Simulator):
    premises: Premises | None = None  # None with `cloud: none`
    _environment: Mapping[str, str] = {}

    def start(self) -> None:
        if self.context.spec.cloud == "aws":
            from gpufleet_sandbox.hosts.ec2 import Ec2Premises

            self.premises = ec2 = Ec2Premises(self.context)
            self._environment = {"AWS_ENDPOINT_URL_S3": ec2.s3_url}
        elif self.context.spec.cloud == "oci":
            from gpufleet_sandbox.hosts.oci import OciPremises

            self.premises = OciPremises(self.context)
        if self.premises:
            self.context.every(_SECONDS_A_RUN, Boots(self.context, self.premises).step)

    def environment(self) -> Mapping[str, str]:
        return self._environment

    def handlers(self) -> Handlers:
        return self.premises.handlers() if self.premises else {}

    def secrets(self) -> Mapping[str, str]:
        hosts = self.context.spec.hosts
        return {name: f"dummy-{name}" for name in (hosts.stack_secrets if hosts else ())}

    def leftovers(self) -> list[str]:
        return self.premises.leftovers() if self.premises else []


SIMULATOR = HostsSimulator
