"""An environment with any kind of discrete actions, of which each step allows only some."""

import gymnasium
import numpy as np
from gymnasium import spaces

MASKED = "tests.support.masked:Masked"
NEVER = 1
"""The choice of each part that no mask allows, unless the part has only two."""

ACTIONS = {
    "discrete": lambda: spaces.Discrete(5, start=-2),
    "parts": lambda: spaces.MultiDiscrete([3, 4], start=[10, -1]),
    "grid": lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], dtype=np.int8),
    "switches": lambda: spaces.MultiBinary(3),
    "many_parts": lambda: spaces.MultiDiscrete([6, 6, 6, 5], start=[1, 0, 0, -5]),
    "many_switches": lambda: spaces.MultiBinary(70),
}


def sizes_and_starts(space):
    if isinstance(space, spaces.MultiBinary):
        return [2] * space.n, [0] * space.n
    return np.ravel(getattr(space, "nvec", None) if space.shape else space.n), np.ravel(space.start)


class Masked(gymnasium.Env):
    """The observation shows a goal for each part, which the mask allows. Each that is met earns a share of 1.

    `info["illegal"]` is 1 after a masked action, which earns 5, so that an agent wants to take one.
    """

    def __init__(self, actions="discrete", where="info", length=6, last=None):
        """`where` is where it keeps its mask. The last one may be "zeros", "absent" or a "dead end"."""
        self.action_space = ACTIONS[actions]()
        self._sizes, self._starts = sizes_and_starts(self.action_space)
        self._where, self._length, self._last = where, length, last
        self.observation_space = spaces.Box(0, 1, (sum(self._sizes),))
        if where == "observation":
            mask = spaces.Box(0, 1, (sum(self._sizes),), np.int8)
            self.observation_space = spaces.Dict(observation=self.observation_space, action_mask=mask)
        if where == "method":
            self.action_masks = lambda: list(np.concatenate(self._masks))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self._observe({})

    def step(self, action):
        assert self.action_space.contains(action), action
        choices = np.ravel(action) - self._starts
        illegal = not all(mask[choice] for mask, choice in zip(self._masks, choices, strict=True))
        reward = 5.0 if illegal else np.mean(choices == self._goals)
        self._step += 1
        observation, info = self._observe({"illegal": illegal})
        return observation, reward, False, self._step == self._length and self._last != "dead end", info

    def _observe(self, info):
        rng = self.np_random
        possible = [(np.arange(size) != NEVER) | (size == 2) for size in self._sizes]
        self._goals = [rng.choice(np.flatnonzero(each)) for each in possible]
        goals = [np.arange(size) == goal for size, goal in zip(self._sizes, self._goals, strict=True)]
        self._masks = [
            goal | (each & (rng.random(len(each)) < 0.6)) | (self._where is None)
            for goal, each in zip(goals, possible, strict=True)
        ]
        if self._step == self._length and self._last in ("zeros", "dead end"):
            self._masks = [np.zeros_like(mask) for mask in self._masks]
        observation = np.concatenate(goals).astype(np.float32)
        if self._where == "observation":
            return {"observation": observation, "action_mask": np.concatenate(self._masks).astype("i1")}, info
        if self._where == "info" and not (self._step == self._length and self._last == "absent"):
            info["action_mask"] = tuple(self._masks) if self.action_space.shape else self._masks[0]
        return observation, info
