"""Cores and memory, as limited by the job's CPU affinity and cgroup."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import psutil

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_memory() -> int:
    """Bytes that this process can still take."""
    return min([psutil.virtual_memory().available, *cgroup_headroom()])


def cgroup_headroom(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """Bytes left under each memory limit on this process. Slurm sets its limit on an ancestor."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return []
    headroom = []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            top, limit, usage, cache = mount, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            top, limit, usage, cache = (
                mount / "memory",
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_",
            )
        else:
            continue
        for group in (Path(name), *Path(name).parents):
            folder = top / group.relative_to("/")
            with contextlib.suppress(OSError, ValueError, KeyError):  # No limit here, or "max".
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stat = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                # Usage includes the page cache, which the kernel gives back on demand.
                headroom.append(free + int(stat[f"{cache}inactive_file"]) + int(stat[f"{cache}active_file"]))
    return headroom


def prepare_for_compute(threads: int) -> None:
    """Size the libraries' thread pools, which otherwise take every core of the node."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's decaying moments would slow the CPU down.
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large buffers, whose page faults would recur in every update."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
