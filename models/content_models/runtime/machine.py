"""Report the resources of this process: its device, its thread count and its cache directory."""

import ctypes
import logging
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_process_count = 1


def set_process_count(process_count: int) -> None:
    """Declare that `process_count` processes share this machine's cores. It applies to networks loaded afterwards."""
    global _process_count
    _process_count = max(1, process_count)


def get_thread_count() -> int:
    """Return this process's share of the cores. A container's CPU quota limits it, even if all cores are visible."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([core_count, *_read_cpu_quotas()]) // _process_count)


def _read_cpu_quotas() -> Iterator[int]:
    """Yield the quota, in cores, of this process's cgroup and of each ancestor that has one, in cgroup v1 or v2."""
    memberships = CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):
            paths = [CGROUP_ROOT / controllers / ancestor / file_name for file_name in file_names]
            if paths[0].exists():
                quota, period = " ".join(path.read_text() for path in paths).split()
                if quota not in ("max", "-1"):
                    yield math.ceil(int(quota) / int(period))


def limit_torch_threads() -> None:
    """Limit torch's thread pool to `get_thread_count()`. By default it has a thread for each core of the host."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), get_thread_count()))


@cache
def get_device() -> str:
    """Return `cuda` or `cpu`. Importing torch takes seconds, so it is imported only if a CUDA driver is installed."""
    if configured_device := os.environ.get("UNDERSTANDING_DEVICE"):
        if configured_device not in ("cpu", "cuda"):
            raise ValueError(f"UNDERSTANDING_DEVICE is {configured_device!r}; set it to cpu or cuda, or unset it")
        return configured_device
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    log.warning(
        "An NVIDIA driver is installed, but torch %s finds no usable GPU, so the CPU is used. Update the driver or "
        "install a CUDA build of torch; UNDERSTANDING_DEVICE=cpu turns this warning off",
        torch.__version__,
    )
    return "cpu"


def get_cache_directory() -> Path:
    """Return UNDERSTANDING_CACHE if it is set, or else the user's cache directory for this project."""
    return Path(os.environ.get("UNDERSTANDING_CACHE") or platformdirs.user_cache_dir("content-understanding"))
