"""Holds what a run will need against what it has here, and what it asks of Slurm."""

import math
import os
import shutil
from pathlib import Path

from rbi.agents.settings import AgentSettings
from rbi.config.slurm import last_value
from rbi.doctor.finding import Finding
from rbi.doctor.request import Request
from rbi.launch.footprint import SITE_FILES, Footprint, Memory, size
from rbi.machine import resources


def disk(folder: Path, footprint: Footprint) -> Finding:
    found = footprint.describe()[0].removesuffix(".")
    stats = os.statvfs(folder)
    advice = []
    if footprint.files > min(SITE_FILES, stats.f_favail if stats.f_files else SITE_FILES):
        advice.append("That is more files than are free, or than sites allow: set store.max_files.")
    if footprint.bytes > shutil.disk_usage(folder).free:
        advice.append("That is more than is free: set store.disk_budget_gb.")
    return Finding("run's size", "warning" if advice else "ok", found, " ".join(advice))


def local_memory(settings: AgentSettings, memory: Memory) -> Finding:
    available = resources.available_memory()
    found = (
        f"{size(available)} is available. A player takes about {size(memory.player)}, and the learner "
        f"{size(memory.cpu_learner)} on a CPU, or with a GPU {size(memory.learner)} and what CUDA takes"
    )
    needed = memory.cpu_learner + (settings.players_to_start + 1) * memory.player
    if needed <= available:
        return Finding("memory", "ok", found)
    advice = f"`rbi train` needs up to {size(needed)} here. Lower players, replay.steps or batch_size."
    return Finding("memory", "warning", found, advice)


def job_memory(settings: AgentSettings, memory: Memory, request: Request) -> Finding:
    """On the job's fullest node."""
    slurm, role = settings.slurm, request.script.role
    on_gpu = request.node_gpus and settings.learner.device != "cpu"
    whole = memory.learner if on_gpu else memory.cpu_learner
    # The ranks share out the replay and the batch, and each is a process like a player.
    learner = slurm.learner.ranks_per_node * (memory.player + (whole - memory.player) / slurm.learner.ranks)
    cores = min(settings.player.threads or slurm.player.cpus or 1, settings.player.envs)
    player = memory.player + (cores - 1) * memory.player_core
    if role == "single":
        players = math.ceil(settings.players_to_start / request.nodes)
        shares = {"learner": learner + memory.player, "player": player if players else 0}
        needed = shares["learner"] + players * player
    elif role == "learner":  # It has an evaluator of its own whenever that job is not running.
        shares = {role: (needed := learner + memory.player * bool(settings.eval.cpu_share))}
    else:
        shares = {role: player if role == "player" else memory.player}
        needed = shares[role] * request.players
    has = request.node_megabytes
    given = "may use all of its node's" if has is None else f"gets {size(has * 2**20)}"
    found = f"{request.name} takes about {size(needed)}, and {given}"
    if has is None or has * 2**20 >= needed:
        return Finding("job memory", "ok", found)
    keys = [f"slurm.{name}.memory={math.ceil(2 * each / 2**30)}G" for name, each in shares.items() if each]
    passed = [*slurm.options, *getattr(slurm, request.section.removeprefix("slurm.")).options]
    if last_value(passed, "--mem", "--mem-per-cpu"):
        keys[-1] += ", and take --mem out of the options"
    return Finding("job memory", "warning", found, f"Set {' '.join(keys)}.")
