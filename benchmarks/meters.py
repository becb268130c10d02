"""Readings of this process and this machine. They need Linux."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path


def peak_megabytes(pid: int | str = "self") -> float:
    """Unlike `getrusage`, this leaves out what the parent process held."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def family(pid: int) -> list[int]:
    """Return a process and all that are below it."""
    found = [pid]
    with suppress(FileNotFoundError, ProcessLookupError):
        for listed in Path(f"/proc/{pid}/task").glob("*/children"):
            found += [each for child in listed.read_text().split() for each in family(int(child))]
    return found


def family_megabytes(pid: int) -> float:
    """Return what a process and all below it hold now."""
    pages = 0
    for each in family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            pages += int(Path(f"/proc/{each}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f}"
