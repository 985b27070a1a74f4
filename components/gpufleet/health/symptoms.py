"""Failures that other programs put into words of their own."""

import re

_PULL = re.compile(r"ErrImagePull|ImagePullBackOff|InvalidImageName|Failed to pull image")
_NO_IMAGE = re.compile(r"manifest unknown|not found|name unknown|no match for platform|no image found|InvalidImageName")
_OLD_DRIVER = re.compile(
    r"CUDA driver version is insufficient|unsatisfied condition: cuda>=|NVIDIA driver on your system is too old"
    r"|forward compatibility was attempted|compiled with an unsupported toolchain|cudaErrorInsufficientDriver"
)
_HOOK = re.compile(r"nvidia-container-(cli|runtime|toolkit)\b(?!-)|nvidia-container-runtime-hook|oci-nvidia-hook")
_HOSTS_OWN_HOOK = re.compile(r"/usr/(bin|share/containers/oci/hooks\.d|libexec/oci/hooks\.d)/(oci-)?nvidia-")
_NO_ADDRESS = re.compile(
    r"(unable|failed) to (allocate|assign) (an )?IP|no IP addresses available|(not enough|insufficient) (free )?IP",
    re.IGNORECASE,
)


def cannot_pull(text: str) -> bool:
    return bool(_PULL.search(text))


def image_does_not_exist(text: str) -> bool:
    return cannot_pull(text) and bool(_NO_IMAGE.search(text))


def driver_is_too_old(text: str) -> bool:
    return bool(_OLD_DRIVER.search(text))


def toolkit_hook_failed(text: str) -> bool:
    """One that is not known to be the operator's."""
    return bool(_HOOK.search(text)) and "/usr/local/nvidia/" not in text


def names_the_hosts_toolkit(text: str) -> bool:
    """The operator's own copy lives under /usr/local/nvidia."""
    return bool(_HOSTS_OWN_HOOK.search(text))


def lacks_pod_addresses(text: str) -> bool:
    return bool(_NO_ADDRESS.search(text))
