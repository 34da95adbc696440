"""Cores and memory, as limited by the job's CPU affinity, its cgroup and Slurm."""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import psutil


def number_from_environment(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isascii() and text.isdigit() else None


class RankPlace(NamedTuple):
    """Where this process stands among a learner's ranks, by the variables that torchrun sets."""

    rank: int
    ranks: int
    local_rank: int
    on_node: int

    @classmethod
    def current(cls) -> "RankPlace":
        rank, ranks, local_rank, on_node = map(
            number_from_environment, ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )
        return cls(rank or 0, ranks or 1, local_rank or 0, on_node or 1)


def bound_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores() -> int:
    """Some sites do not bind a job to the cores that it asked for."""
    return min(bound_cores(), number_from_environment("SLURM_CPUS_PER_TASK") or sys.maxsize)


def rank_cores(place: RankPlace) -> int:
    """srun gives each rank a task of its own, and torchrun starts all of a node's ranks within one."""
    return max(1, usable_cores() // (place.on_node if "TORCHELASTIC_RUN_ID" in os.environ else 1))


def available_memory() -> int:
    """Bytes that this process can still take."""
    return min([psutil.virtual_memory().available, *cgroup_headroom(), *_slurm_headroom()])


def _slurm_headroom() -> list[int]:
    """Some sites enforce --mem by sampling, with no cgroup."""
    per_node, per_cpu, cpus = (
        number_from_environment(f"SLURM_{name}") or 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    megabytes = per_node or per_cpu * cpus
    return [(megabytes << 20) - psutil.Process().memory_info().rss] if megabytes else []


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
