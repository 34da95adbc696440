"""The files, bytes and memory that a run will need, from its settings and spaces."""

import math
from typing import NamedTuple

import numpy as np

from rbi.agents.settings import AgentSettings
from rbi.envs.atari import find_rom
from rbi.launch.sketch import sketch_agent, weight_bytes
from rbi.layout import BOOKKEEPING, STRIP_COLUMNS, Column, Layout
from rbi.spaces.description import Spaces
from rbi.store.counters import BLOCK_SIZE
from rbi.store.packs import PACK_BYTES

SITE_FILES = 1_000_000
"""About what a site allows one user."""

_RATE_STEPS = 1_000_000
_PNG_SHARE = 0.04  # Of a frame's raw bytes, for Ms. Pac-Man.
_MEMBER_BYTES = 230  # The headers of one array in a shard.
_PIECE_BYTES = 190
_SNAPSHOTS_IN_A_CHECKPOINT = 4  # The networks, their targets and Adam's two moments.
_FILES_OF_ANY_RUN = 25  # Folders too, as sites count them.
_FILES_OF_A_PLAYER = 6

# From the peak resident sets of the presets, with torch's CPU build.
_PROCESS_BYTES = 320e6
_ENVIRONMENT_BYTES = 1e6
_ATARI_WORKER_BYTES = 35_000_000
_ACTIVATIONS_FOR_EACH_INPUT = 2.7


class Footprint(NamedTuple):
    steps: int | None
    """None if no limit fixes them. The rest is then that of the first million."""
    files: int
    bytes: int
    packed: bool
    images: bool

    def describe(self) -> list[str]:
        amount = f"about {self.files:,} files and {size(self.bytes)}"
        lines = [
            f"The run will need {amount}, for {self.steps:,} steps."
            if self.steps is not None
            else f"The run has no step limit, and will need {amount} for its first million steps.",
            "Stored evaluations come on top"
            + ", and images that compress worse than Ms. Pac-Man's take more" * self.images
            + ".",
        ]
        if self.files > SITE_FILES or (self.steps is None and not self.packed):
            lines.append("Sites allow about a million files. store.max_files=100000 packs old shards.")
        return lines


class Memory(NamedTuple):
    """Peak bytes. What a simulator or CUDA takes comes on top."""

    player: int
    learner: int
    """With a full replay, and on a GPU."""
    cpu_learner: int
    player_core: int
    """What each of a player's further cores adds. For Atari, each has a process."""


class Estimate:
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        agent = sketch_agent(settings, spaces)
        self._settings = settings
        self._layout = layout = Layout(agent)
        self._weights = weight_bytes(agent)
        self._frame = math.prod(layout.packing.frame_shape or (0,))
        self._row = bytes_of(*layout.stored.values()) + 2 * layout.memory_size / layout.window.period

    def footprint(self) -> Footprint:
        settings, store = self._settings, self._settings.store
        limit = self._step_limit()
        steps = _RATE_STEPS if limit is None else limit
        shards = math.ceil(steps / settings.player.shard_steps)
        shard_bytes = (
            settings.player.shard_steps * (self._row + _PNG_SHARE * self._frame)
            + _MEMBER_BYTES * (len(self._layout.stored) + 3)
            + _PIECE_BYTES * settings.player.envs
        )
        others = _FILES_OF_ANY_RUN + _FILES_OF_A_PLAYER * settings.players_to_start + shards // BLOCK_SIZE
        if store.disk_budget_gb:
            shards = min(shards, math.ceil(store.disk_budget_gb * 1e9 / shard_bytes))
        snapshots = self._snapshots(steps)
        files = shards + snapshots + store.keep_checkpoints + others
        stored = shards * shard_bytes
        if store.max_files:  # Packs that are full stay, however many they are.
            files = min(files, max(store.max_files, math.ceil(stored / PACK_BYTES) + others))
        checkpoint = _SNAPSHOTS_IN_A_CHECKPOINT * self._weights + 4 * min(steps, settings.replay.steps)
        total = stored + snapshots * self._weights + store.keep_checkpoints * checkpoint
        return Footprint(limit, files, round(total), store.max_files is not None, self._frame > 0)

    def memory(self) -> Memory:
        settings, layout = self._settings, self._layout
        observation = bytes_of(layout.observation)
        player = (
            _PROCESS_BYTES
            + 3 * (self._weights + settings.player.shard_steps * observation)
            + _ENVIRONMENT_BYTES * settings.player.envs
        )
        frame = self._frame * (_PNG_SHARE if layout.holds_strips else 1)
        row = self._row + frame + bytes_of(*BOOKKEEPING.values(), *STRIP_COLUMNS.values())
        batch = settings.batch_size * layout.window.rows * observation
        learner = (
            _PROCESS_BYTES * (2 if settings.learner.workers else 1)  # One more process reads shards.
            + 2 * _SNAPSHOTS_IN_A_CHECKPOINT * self._weights
            + (2 * settings.learner.workers + 1) * batch
            + settings.replay.steps * row / settings.learner.memory_share
        )
        inputs = 4 * layout.frame_stack * batch / np.dtype(layout.observation.dtype).itemsize
        cpu_learner = learner + _ACTIVATIONS_FOR_EACH_INPUT * inputs
        player_core = _ATARI_WORKER_BYTES if find_rom(settings.env.id) else 0
        return Memory(round(player), round(learner), round(cpu_learner), player_core)

    @property
    def _steps_for_an_update(self) -> float:
        settings = self._settings
        ratio = settings.replay.samples_per_step if settings.on_policy_lag is None else 1
        return settings.batch_size * settings.window.length / (ratio or 1)

    def _step_limit(self) -> int | None:
        settings = self._settings
        if settings.offline.only:
            return 0
        limits = [settings.stop.env_steps]
        if settings.stop.updates and settings.replay.samples_per_step:
            updates = max(0, settings.stop.updates - (settings.offline.updates or 0))
            limits.append(settings.replay.min_steps + math.ceil(updates * self._steps_for_an_update))
        return min(filter(None, limits), default=None)

    def _snapshots(self, steps: int) -> int:
        """The newest, the best, and a history with two for each doubling."""
        settings = self._settings
        updates = steps / self._steps_for_an_update if steps else settings.stop.updates or 0
        written = math.ceil(updates / settings.learner.snapshot_updates) or 1
        return min(written, settings.store.keep_snapshots + 2 * written.bit_length())


def size(count: float) -> str:
    unit, scale = next((each for each in (("TB", 1e12), ("GB", 1e9)) if count >= each[1]), ("MB", 1e6))
    return f"{count / scale:,.1f} {unit}"


def bytes_of(*columns: Column) -> int:
    return sum(math.prod(column.shape) * np.dtype(column.dtype).itemsize for column in columns)
