"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """The cores that affinity and the container's quota allow, shared among torchrun's ranks."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min([allowed or 1, *cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def cpu_quotas(mount: Path, membership: Path) -> Iterator[int]:
    """The limits, in cores, of our control group and those above it."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups.update([group, *group.parents])
    for group in groups:
        version_2 = [mount / group / "cpu.max"]
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in (version_2, version_1):
            with suppress(OSError, ValueError):  # No such file, or a quota of "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
