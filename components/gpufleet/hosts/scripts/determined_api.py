"""Runs on a host: the few calls of Determined's REST API that set-up and the upgrade need."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

ADMIN_PASSWORD = Path("/run/gpufleet/secrets/adminPassword")


def call(url: str, body: Any = None, token: str | None = None) -> Any:
    data = None if body is None else json.dumps(body)
    # Through curl's standard input, since anyone can read a command line.
    options = {"url": url, "header": token and f"Authorization: Bearer {token}", "data": data}
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items() if value)
    command = ["curl", "-fsS", "--noproxy", "*", "--max-time", "30", "--config", "-"]
    done = subprocess.run(command, input=settings, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"No answer from {url}")
    return json.loads(done.stdout)


def master_settings(template: str, database_password: str) -> str:
    settings = json.loads(Path(template).read_text(encoding="utf-8"))
    settings["db"]["password"] = Path(database_password).read_text().strip()
    settings["security"] = {"initial_user_password": ADMIN_PASSWORD.read_text()}
    return json.dumps(settings, indent=2, ensure_ascii=False)


def cuda_slots(agent: dict[str, Any]) -> int:
    return sum(slot["device"]["type"] == "TYPE_CUDA" for slot in (agent.get("slots") or {}).values())


def is_busy(agent: dict[str, Any]) -> bool:
    return bool(agent.get("containers")) or any(slot.get("container") for slot in (agent.get("slots") or {}).values())


def as_admin(master: str, command: str, arguments: list[str]) -> list[str]:
    login = {"username": "admin", "password": os.environ.get("DET_PASS") or ADMIN_PASSWORD.read_text()}
    token = call(f"{master}/api/v1/auth/login", login)["token"]
    try:
        if command in ("enable", "disable", "drain"):
            for name in arguments:
                verb, body = ("enable", {}) if command == "enable" else ("disable", {"drain": command == "drain"})
                call(f"{master}/api/v1/agents/{quote(name, safe='')}/{verb}", {"agentId": name, **body}, token)
            return []
        agents = call(f"{master}/api/v1/agents", token=token).get("agents") or []
    finally:
        call(f"{master}/api/v1/auth/logout", {}, token)
    if command == "members":
        return [json.dumps({agent["id"]: cuda_slots(agent) for agent in agents})]
    if command == "at":
        return [agent["id"] for agent in agents if agent.get("version") == arguments[0]]
    if command == "busy":
        return [agent["id"] for agent in agents if is_busy(agent)]
    return [agent["id"] for agent in agents if agent.get("enabled")]


def main(master: str, command: str, *arguments: str) -> None:
    if command == "settings":
        print(master_settings(*arguments))
    elif command == "version":
        print(call(f"{master}/info")["version"])
    else:
        sys.stdout.writelines(f"{line}\n" for line in as_admin(master, command, list(arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
