"""The installed Python package and the deployment files. scripts/check-install does more."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from harness.process import ROOT, Server, rillway
from harness.tools import tool


def test_installed_package_works_and_has_the_binarys_version(
    server: Server, tmp_path: Path
) -> None:
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--target", site, ROOT / "python"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    program = f"""
import importlib.metadata, rillway
print(rillway.connect({server.address!r}).sql("SELECT ? AS s", ["rillway"])["s"][0], end=" ")
print(importlib.metadata.version("rillway"))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True)
    assert printed == rillway("--version", cwd=tmp_path).stdout
    assert (site / "rillway" / "py.typed").exists()


def test_compose_file_is_valid_and_publishes_only_on_loopback() -> None:
    command = [tool("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    ports = [port for service in services.values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_kubernetes_manifest_uses_what_the_binary_and_the_image_have(tmp_path: Path) -> None:
    manifest = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
    objects = {each["kind"]: each for each in manifest}
    dockerfile = (ROOT / "Dockerfile").read_text()
    settings = {}
    for kind in ("StatefulSet", "Deployment"):
        spec = objects[kind]["spec"]
        assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]
        pod = spec["template"]["spec"]
        assert f"USER {pod['securityContext']['runAsUser']}:" in dockerfile
        [container] = pod["containers"]
        [command] = container["args"]
        known = re.findall(r"\[env: (\w+)", rillway(command, "--help", cwd=tmp_path).stdout)
        given = settings[command] = {each["name"]: each for each in container["env"]}
        assert {name for name in given if name.startswith("RILLWAY_")} <= set(known)
        for name, variable in given.items():
            if "TOKEN" in name or "ACCESS_KEY" in name:
                assert "secretKeyRef" in variable["valueFrom"]
        mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
        for name in given.keys() & {"RILLWAY_TLS_CERT", "RILLWAY_TLS_KEY", "RILLWAY_TLS_CA"}:
            assert str(Path(given[name]["value"]).parent) in mounts
        assert re.findall(r"^VOLUME (.+)", dockerfile, re.MULTILINE)[0] in mounts

    service, coordinator = objects["Service"], objects["StatefulSet"]["spec"]
    [port] = service["spec"]["ports"]
    assert f"EXPOSE {port['port']}\n" in dockerfile
    assert service["spec"]["selector"] == coordinator["selector"]["matchLabels"]
    joined = settings["worker"]["RILLWAY_JOIN"]["value"]
    assert joined == f"{service['metadata']['name']}:{port['port']}"
