"""Runs on a host: tells TensorOpera that this node belongs to a Render token."""

import json
import subprocess
import sys
from pathlib import Path

LINK_URL = "https://tensoropera.ai/cheetah/cli/web3/token-node-rel"
OWN_ADDRESS_URL = "https://api.ipify.org"


def curl(**options: str | list[str]) -> str | None:
    # Through standard input, since anyone can read a command line.
    listed = {name: [value] if isinstance(value, str) else value for name, value in options.items()}
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, values in listed.items() for value in values)
    command = ["curl", "-fsS", "--max-time", "60", "--config", "-"]
    done = subprocess.run(command, input=settings, stdout=subprocess.PIPE, text=True, check=False)
    return None if done.returncode else done.stdout


def main(secrets: str, node: str) -> None:
    key, token = (Path(secrets, name).read_text().strip() for name in ("tensoroperaApiKey", "renderToken"))
    answer = curl(
        url=LINK_URL,
        header=[f"Authorization: Bearer {key}", "Content-Type: application/json"],
        data=json.dumps({"nodeId": node, "token": token, "ip": curl(url=OWN_ADDRESS_URL)}),
    )
    try:
        code = str(json.loads(answer or "")["code"])
    except (ValueError, KeyError, TypeError):
        sys.exit("TensorOpera gave no usable answer")
    # A refusal comes with status 200 too. Its text may repeat the token, so only the code is shown.
    if code.lower() != "success":
        sys.exit(f"TensorOpera answered {code[:40]}; check gpufleet:renderToken")


if __name__ == "__main__":
    main(*sys.argv[1:])
