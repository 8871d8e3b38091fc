from pathlib import Path

import pytest

from harness.process import Server
from harness.script import run_script

SCRIPTS = sorted((Path(__file__).parent / "sql").glob("*.slt"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script(each_server: Server, script: Path) -> None:
    run_script(each_server, script)
