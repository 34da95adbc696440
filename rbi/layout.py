"""The columns of a row, on which players and the replay agree. They follow from the spaces and the agent."""

import math
from typing import NamedTuple

import numpy as np

from rbi.agents.interface import Agent
from rbi.spaces.description import ACTION_MASK
from rbi.spaces.packing import Packing
from rbi.store.shard import INFO_PREFIX, STEP_FIELDS, Shard

FOREIGN_WEIGHTS = -1
"""The weights_version of rows that come from another run."""

_MOST_RAW_BYTES = 2e9


class Column(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


# The columns that the replay keeps beside those of a shard.
BOOKKEEPING = {
    "previous": Column((), "int64"),
    "next": Column((), "int64"),
    "step": Column((), "int32"),
    "return": Column((), "float32"),
}
STRIP_COLUMNS = {
    "strip_at": Column((), "int64"),
    "strip_bytes": Column((), "int32"),
    "strip_frame": Column((), "int16"),
}
MEMORY_COLUMNS = {"memory_at": Column((), "int64")}
RESERVED_NAMES = {
    *(*BOOKKEEPING, *STRIP_COLUMNS, *MEMORY_COLUMNS, *STEP_FIELDS),
    *("action", "action_name", "observation", "memory", "memory_rows", "score", "episode", "valid"),
}
"""Those that an agent's fields cannot have, since the replay, a shard or a listing uses them."""


class UnfitShardError(ValueError):
    """A whole shard, but not one that this run's players could have written."""


class Layout:
    def __init__(self, agent: Agent, replay_memory: float = math.inf) -> None:
        spaces = agent.spaces
        settings = agent.settings
        self.window = agent.window
        self.frame_stack = spaces.frame_stack
        self.history = max(1, spaces.frame_stack - 1)
        """Rows before a window that it reads: for its first stack, and for the previous action."""
        self.reach = self.history + self.window.burn_in
        """Rows before its first learning step that a window touches."""
        self.memory_size = agent.memory_size
        self.observation = Column(spaces.observation_shape, spaces.observation_dtype)
        self.spaces = spaces
        self.packing = Packing(spaces)
        compressed = settings.replay.compressed
        if compressed is None:
            raw_bytes = settings.replay.steps * math.prod(self.packing.frame_shape or ())
            compressed = raw_bytes > min(_MOST_RAW_BYTES, replay_memory / 2)
        self.holds_strips = spaces.png and compressed
        self.holds_raw_frames = spaces.png and not compressed
        whole = "int16" if max(spaces.action_size, *spaces.action_parts, 0) <= 2**15 else "int32"
        self.masked = bool(settings.env.action_mask)
        self.fields = {
            "action": Column(spaces.action_shape, "float32" if spaces.continuous else whole),
            **({ACTION_MASK: Column((spaces.mask_size,), "bool")} if self.masked else {}),
            **{name: Column((), dtype) for name, dtype in STEP_FIELDS.items()},
            **{name: Column(shape, "float32") for name, shape in agent.recorded.items()},
        }
        self.stored = self.fields | (
            {"observation": Column(*self.packing.array)} if self.packing.array else {}
        )
        self.info_fields = {INFO_PREFIX + key: key for key in settings.env.info_keys}
        """Players store these too. The replay does not take them, so they may change within a run."""
        self.strip_frames = settings.store.strip_frames
        # A shard overshoots by less than one step of each environment, and every step may end an episode.
        self.most_shard_rows = 2 * (settings.player.shard_steps + settings.player.envs)

    def check(self, shard: Shard) -> None:
        for name, column in self.stored.items():
            array = shard.fields.get(name)
            if array is None or (array.shape[1:], array.dtype) != column:
                raise UnfitShardError(
                    f"it has no {column.dtype} field '{name}' of shape {list(column.shape)}"
                )
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise UnfitShardError(f"its field '{name}' is not finite")
        if not self.spaces.allows(shard.fields["action"]):
            raise UnfitShardError("it has an action that the environment lacks")
        if shard.meta.frame_shape != self.packing.frame_shape:
            raise UnfitShardError(f"its frames have the shape {shard.meta.frame_shape}")
        if (shard.memory.shape[1], shard.memory.dtype) != (self.memory_size, np.float16):
            raise UnfitShardError("its recurrent states have another size")
        if shard.meta.rows > self.most_shard_rows:
            raise UnfitShardError("it has more rows than player.shard_steps allows")
