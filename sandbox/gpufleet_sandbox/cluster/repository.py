"""A Helm repository of the stand-in charts, each packed on request in the version that is asked for."""

import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from pathlib import Path

import yaml
from werkzeug.wrappers import Request, Response

from gpufleet.catalog.versions import VERSION_SETS
from gpufleet.kube.api import Object
from gpufleet_sandbox.cluster import crds
from gpufleet_sandbox.simulation import Context

_CHARTS = Path(__file__).parent / "charts"
_NFD = "node-feature-discovery"
_BUNDLE_NFD = ("gpu-operator", "network-operator")
_SEMVER = re.compile(r"v?[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?")


class Repository:
    def __init__(self, context: Context, webhook: Object) -> None:
        self._context = context
        self._webhook = webhook

    def answer(self, request: Request) -> Response:
        names = [folder.name for folder in _CHARTS.iterdir() if folder.is_dir()]
        name, _, version = request.path.strip("/").removesuffix(".tgz").partition("/")
        if request.path == "/index.yaml":
            entries = {name: [_listing(name, version) for version in self._versions()] for name in names}
            return Response(json.dumps({"apiVersion": "v1", "entries": entries}))
        if name in names and version in self._versions():
            return Response(self._archive(name, version), content_type="application/gzip")
        return Response("No such chart.", 404)

    def _versions(self) -> set[str]:
        """Which versions their makers have published is not known here, so any that is pinned exists."""
        pinned = [[astuple(each) for each in VERSION_SETS.values()], self._context.spec.model_dump()]
        return {text for text in _texts(pinned) if _SEMVER.fullmatch(text)}

    def _archive(self, name: str, version: str) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in self._files(name, version).items():
                member = tarfile.TarInfo(f"{name}/{path}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        return packed.getvalue()

    def _files(self, name: str, version: str) -> dict[str, str]:
        about = _listing(name, version)
        files = {
            "values.yaml": (_CHARTS / name / "values.yaml").read_text(encoding="utf-8"),
            "templates/objects.yaml": (_CHARTS / name / "objects.tpl").read_text(encoding="utf-8"),
            "templates/_helpers.tpl": (_CHARTS / "helpers.tpl").read_text(encoding="utf-8"),
            "webhook.json": json.dumps(self._webhook),
        }
        # Helm never upgrades or removes what is under crds/. Kueue's are templates, and go with its release.
        folder = "templates" if name == "kueue" else "crds"
        if definitions := crds.definitions(name):
            files[f"{folder}/crds.yaml"] = yaml.safe_dump_all(json.loads(json.dumps(definitions)))
        if name in _BUNDLE_NFD:
            about["dependencies"] = [{"name": _NFD, "version": version, "condition": "nfd.enabled"}]
            files |= {f"charts/{_NFD}/{path}": text for path, text in self._files(_NFD, version).items()}
        return {"Chart.yaml": json.dumps(about), **files}


def _listing(name: str, version: str) -> Object:
    about = {"apiVersion": "v2", "name": name, "version": version, "appVersion": f"v{version.removeprefix('v')}"}
    return {**about, "urls": [f"{name}/{version}.tgz"]}


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
