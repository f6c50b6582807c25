"""How many cores and how much memory this process may use, inside a container or not."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_PER_SLOT = 512 << 20


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    if quota := _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        limits.append(math.ceil(quota[0] / quota[1]))
    # Compose sets this, since its containers may have no quota to read.
    if share := float(os.environ.get("OVERHAND_CPUS") or 0):
        limits.append(math.ceil(share))
    return min(limits)


def default_memory(slots: int) -> int:
    """At most half of what there is, since hooks and Python itself need the rest."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _numbers("memory.max") + _numbers("memory/memory.limit_in_bytes")
    return min(slots * _MEMORY_PER_SLOT, min([physical, *limits]) // 2)


def _numbers(*names: str) -> list[int]:
    """What these cgroup files say, or nothing if they are absent or set no limit."""
    try:
        words = [word for name in names for word in (_CGROUP / name).read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def users_cache() -> str:
    """Overhand's folder among this user's caches."""
    home = os.environ.get("XDG_CACHE_HOME", "")
    home = home if os.path.isabs(home) else os.path.abspath(os.path.expanduser("~/.cache"))
    return os.path.join(home, "overhand")
