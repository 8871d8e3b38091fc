"""Outside clients and linters, which scripts/clients installs."""

import subprocess
from pathlib import Path

from harness.process import ROOT


def tool(name: str) -> Path:
    found = subprocess.run(
        [ROOT / "scripts" / "clients", name], check=True, stdout=subprocess.PIPE, text=True
    )
    return Path(found.stdout.strip())
