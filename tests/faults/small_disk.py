"""A file system small enough to fill, which needs no privileges and which nothing else uses."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest


class SmallDisk:
    def __init__(self, path: Path) -> None:
        self.path = path

    def free_mib(self) -> float:
        return shutil.disk_usage(self.path).free / 2**20

    @staticmethod
    def fill(file: Path) -> None:
        """Takes every free byte."""
        with open(file, "ab", buffering=0) as filler, pytest.raises(OSError) as refusal:
            while True:
                filler.write(bytes(1 << 20))
        assert refusal.value.errno == errno.ENOSPC

    @contextmanager
    def filled(self) -> Iterator[None]:
        """As if by another program."""
        self.fill(self.path / "filler")
        yield
        os.remove(self.path / "filler")


@contextmanager
def small_disk(mount_point: Path, mib: int) -> Iterator[SmallDisk]:
    """A tmpfs in a private mount namespace, reached through the process that holds it."""
    mount_point.mkdir()
    script = f'mount -t tmpfs -o size={mib}m tmpfs "$0" && echo mounted && read -r _'
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as holder:
        assert holder.stdout
        if (said := holder.stdout.readline().strip()) != "mounted":
            pytest.skip(f"this system allows no mount in a user namespace: {said}")
        yield SmallDisk(Path(f"/proc/{holder.pid}/root{mount_point}"))
