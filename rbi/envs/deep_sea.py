"""`rbi/DeepSea-v0`: bsuite's own Deep Sea behind Gymnasium's interface.

Osband et al., "Behaviour Suite for Reinforcement Learning". The agent sinks through a grid, one row a step.
Only going right every time earns 1, which costs a little, and each cell has its own action for that. So a
random policy finds the reward once in 2 ** size episodes.
"""

from typing import Any

import gymnasium
import numpy as np

from rbi.errors import UsageError


class DeepSea(gymnasium.Env):
    def __init__(self, size: int = 20, mapping_seed: int = 42) -> None:
        try:
            from bsuite.environments import deep_sea
        except ModuleNotFoundError:
            raise UsageError("env.id: Deep Sea needs bsuite. Install it: pip install 'rbi[bsuite]'") from None
        self._sea = deep_sea.DeepSea(size, mapping_seed=mapping_seed)
        self.observation_space = gymnasium.spaces.Box(-1, 1, (size, size))  # So that no cell is rescaled.
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self._sea.reset().observation, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        result = self._sea.step(action)
        return result.observation, result.reward, result.last(), False, {}
