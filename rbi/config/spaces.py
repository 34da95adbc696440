"""What an environment shows and accepts, in the form that run.json stores."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict


class Spaces(BaseModel):
    model_config = ConfigDict(frozen=True)

    observation_shape: tuple[int, ...]
    """(size,) for a vector, (height, width, channels) for an image."""
    observation_dtype: Literal["uint8", "float32"]
    observation_low: tuple[float | None, ...]
    """One bound per element of a vector, one in all for an image. None is unbounded."""
    observation_high: tuple[float | None, ...]
    png: bool
    """Whether observations are stored as PNG filmstrips, and not as an array."""
    frame_stack: int
    action_kind: Literal["discrete", "continuous"]
    action_size: int
    """The number of choices, or of continuous dimensions."""
    action_names: tuple[str, ...] = ()

    def action_name(self, action: int) -> str:
        return self.action_names[action] if action < len(self.action_names) else str(action)

    @property
    def is_image(self) -> bool:
        return len(self.observation_shape) == 3

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)


def real_time_fps(env_id: str) -> float:
    """Steps a second, without building the environment. An Atari step is 4 frames at 60 Hz."""
    return 15.0 if env_id.startswith("ALE/") else 30.0
