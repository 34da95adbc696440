"""The stored settings that readers rely on. The rest may need the user's code to be checked."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class _Plain(BaseModel):
    model_config = ConfigDict(strict=True)


class _Env(_Plain):  # type: ignore[no-redef]  # The plugin names its own argument kwargs too.
    id: str
    kwargs: dict[str, Any]


class _Player(_Plain):
    envs: int
    shard_steps: int


class _Store(_Plain):
    lease_seconds: float
    lost_seconds: float


class RewardRule(BaseModel):
    gamma: float = 1.0
    reward_clip: tuple[float, float] | None = None
    reward_scale: float = 1.0
    life_cut: bool = False
    termination_reward: float = 0.0


class PlainSettings(RewardRule):
    agent: str
    stop: dict[str, float | None]
    env: _Env
    player: _Player
    store: _Store
