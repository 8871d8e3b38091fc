"""The installed Python package and the compose file. scripts/check-install does more."""

import json
import subprocess
import sys
from pathlib import Path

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
