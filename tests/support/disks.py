"""A small file system, for tests that fill it or make it read-only."""

import subprocess
from contextlib import contextmanager

from tests.support.needs import need, program


@contextmanager
def small_disk(folder, size):
    """Make this folder, and mount a tmpfs of a size such as "16m" on it."""
    folder.mkdir()
    command = [program("mount"), "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    need(subprocess.run(command, capture_output=True).returncode == 0, "needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
