"""What a simulated host can see and do in its cloud."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from gpufleet_sandbox.plugins.handler import Handlers


@dataclass(frozen=True)
class Host:
    id: str
    type: str
    address: str
    user_data: str  # base64
    firewalls: frozenset[str]
    launched_at: float  # on the monotonic clock
    identity: str = ""  # its instance profile, on AWS
    own_image: bool = False  # taken to hold a driver, OFED and a Lustre client
    fabric_ports: int = 0  # that are cabled and admitted


class Premises(ABC):
    """Each answer follows from what the program really made: policies, firewall rules, attachments."""

    @abstractmethod
    def handlers(self) -> Handlers: ...

    @abstractmethod
    def hosts(self) -> list[Host]:
        """Those that run now."""

    @abstractmethod
    def get(self, host: Host, bucket: str, key: str) -> str | None:
        """None when it is not there, or the host may not read it."""

    @abstractmethod
    def put(self, host: Host, bucket: str, key: str, text: str) -> None:
        """Does nothing when the host may not write it."""

    @abstractmethod
    def has_secret(self, host: Host, reference: str) -> bool: ...

    @abstractmethod
    def file_system(self, source: str) -> frozenset[str] | None:
        """The firewalls of the file system that the program made there; None if it made none."""

    @abstractmethod
    def has_disk(self, host: Host, device: str) -> bool: ...

    @abstractmethod
    def admits_members(self, firewall: str) -> bool: ...

    @abstractmethod
    def leftovers(self) -> list[str]: ...

    def connects(self, host: Host, firewalls: frozenset[str]) -> bool:
        return any(map(self.admits_members, host.firewalls & firewalls))
