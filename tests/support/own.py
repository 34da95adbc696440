"""Users' code as it comes: environments of every space, faulty ones, and wrong agents."""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

OWN = "tests.support.own"


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "grey": image(9, 200),
    "colour": image(37, 41, 3),
    "pixel": image(1, 1, 3),
    "large": image(200, 300, 3),
    "rgba": image(6, 5, 4),
    "channels first": image(3, 8, 9),
    "float image": spaces.Box(0, 1, (6, 7, 3)),
    "discrete": spaces.Discrete(5, start=-2),
    "vectors": spaces.Tuple(
        [spaces.Discrete(3), spaces.Box(-1, 1, (2, 2), np.float64), spaces.MultiBinary(3)]
    ),
    "mixed": spaces.Dict(
        {
            "front": image(37, 39, 3),
            "depth": image(5, 7),
            "heat": spaces.Box(0, 1, (4, 4, 1)),
            "arm": spaces.Tuple([spaces.Box(-np.inf, np.inf, (3,)), spaces.MultiDiscrete([2, 3])]),
        }
    ),
    "text": spaces.Text(5),
    "sequence": spaces.Dict({"speed": spaces.Discrete(2), "others": spaces.Sequence(spaces.Discrete(2))}),
    "empty": spaces.Dict(),
    "huge": spaces.Discrete(10**7),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=5),
    "box": spaces.Box(np.array([[0], [-4]], np.float32), np.array([[10], [-2]], np.float32)),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "several": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]),
}
SHOWN = {}
"""For each seed, what `Sampled` showed in this process."""


class Sampled(gymnasium.Env):
    """Shows random observations. The reward is the action's sum, as the environment got it."""

    def __init__(self, observations="discrete", actions="discrete", render_mode=None):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shown = SHOWN[seed] = []
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self._observe(), float(np.sum(action)), len(self._shown) > 6, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self._shown.append(self.observation_space.sample())
        return self._shown[-1]


class Flaky(gymnasium.Env):
    """Episodes of 4 steps. If `every` divides its seed, one fails at step `at`, where 0 is the reset."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)
    built = 0

    def __init__(self, fault="crash", at=3, every=3):
        self._fault, self._at, self._every, self._broken = fault, at, every, False
        Flaky.built += 1

    def reset(self, *, seed=None, options=None):
        assert not self._broken, "it was not rebuilt"
        self._step, self._doomed = -1, seed % self._every == 0
        return self.step(0)[0], {}

    def step(self, action):
        self._step += 1
        observation, reward = np.array([self._step], float), 1.0
        if self._doomed and self._step == self._at:
            self._broken = True
            if self._fault == "crash":
                raise ZeroDivisionError("the environment's own bug")
            if self._fault == "exit":
                raise SystemExit(0)
            observation, reward = {
                "none": ([None], reward),
                "shape": (np.zeros(2), reward),
                "observation": (observation * np.nan, reward),
                "overflow": (observation + 1e300, reward),
                "reward": (observation, np.nan),
            }[self._fault]
        return observation, reward, self._step == 4, False, {}


def scaled(env, by):
    return gymnasium.wrappers.TransformReward(env, lambda reward: by * reward)


def nothing():
    return None


class Spy(nn.Module):
    """An encoder that notes the shapes that it is given."""

    def __init__(self, spaces, settings):
        super().__init__()
        self.out = nn.Linear(1, 3)

    def forward(self, inputs):
        self.seen = {name: tuple(part.shape[1:]) for name, part in inputs.items()}
        return self.out(inputs["arm.0"][:, :1])


class Shapeless(nn.Flatten):
    def __init__(self, spaces, settings):
        super().__init__(0)


class Normed(nn.BatchNorm1d):
    def __init__(self, spaces, settings):
        super().__init__(spaces.observation_size)


def greedy_factory(options):
    """It uses its argument up."""
    return Sampled(options.pop("observations", "discrete"))
