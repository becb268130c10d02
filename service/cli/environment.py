"""What a command checks and sets in its surroundings, before it loads anything large."""

import os
import re
import sys
from functools import cache

from consumers.runtime.collector import collect_seldom
from schemas.errors import OnemoreError

ADDRESS_SPACE = 4 * 2**30


def prepare_process() -> None:
    os.umask(0o077)  # The log, backups and exports hold players' data.
    os.environ.setdefault("PROMETHEUS_DISABLE_CREATED_SERIES", "true")
    # The matrices are small, and a pool of spinning threads would only take the other roles' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_seldom()
    service_link()


@cache
def service_link() -> str | None:
    """Remove and return the variable that Kubernetes and Docker set for a service that is named onemore."""
    is_link = re.match(r"(tcp|udp|sctp)://", os.environ.get("ONEMORE_PORT", ""))
    return os.environ.pop("ONEMORE_PORT") if is_link else None


def check_address_space() -> None:
    """Refuse to run with too little address space.

    Compiled libraries that find no room as they load crash instead of raising an error.
    """
    if sys.platform == "win32":
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if 0 <= limit < ADDRESS_SPACE:
        raise OnemoreError(
            f"This process may use {limit >> 20:,} MiB of address space (ulimit -v), and Onemore's libraries and "
            f"threads need at least {ADDRESS_SPACE >> 20:,} MiB, though they touch far less. Lift that limit, and "
            "bound memory with a container or systemd's MemoryMax."
        )
