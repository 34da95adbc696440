"""Any Gymnasium environment that is not an Atari game."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from rbi.config.settings import EnvSettings
from rbi.config.spaces import Spaces
from rbi.envs import minatar
from rbi.envs.interface import Outcome
from rbi.errors import RunError, UsageError

gymnasium.register("rbi/Recall-v0", entry_point="rbi.envs.recall:Recall")

_UNBOUNDED = 1e30  # Some environments write "no bound" as the largest float.


def make_env(settings: EnvSettings) -> gymnasium.Env:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        kwargs: dict[str, Any] = {"disable_env_checker": True, **settings.kwargs}
        make = minatar.make if settings.id.startswith(minatar.PREFIX) else gymnasium.make
        return make(settings.id, **kwargs)


def gym_spaces_of(env: gymnasium.Env, settings: EnvSettings) -> Spaces:
    observations, actions = env.observation_space, env.action_space
    if isinstance(actions, gym_spaces.Discrete):
        discrete, action_size = True, int(actions.n)
    elif isinstance(actions, gym_spaces.Box):
        discrete, action_size = False, actions.low.size
    else:
        raise UsageError(f"env.id: {settings.id} has the action space {actions}, which no agent can use.")

    shape = _image_shape(observations)
    if shape is not None and isinstance(observations, gym_spaces.Box):
        low, high = np.array([observations.low.min()], float), np.array([observations.high.max()], float)
    elif observations.is_np_flattenable:
        flat = gym_spaces.flatten_space(observations)
        assert isinstance(flat, gym_spaces.Box)
        low, high = flat.low, flat.high
    else:
        raise UsageError(
            f"env.id: {settings.id} has the observation space {observations}, which rbi cannot store."
        )

    png = shape is not None and observations.dtype == np.uint8 and shape[2] in (1, 3)
    return Spaces(
        observation_shape=shape or (low.size,),
        observation_dtype="uint8" if shape else "float32",
        observation_low=_bounds(low),
        observation_high=_bounds(high),
        png=png,
        frame_stack=settings.frame_stack or (4 if png else 1),
        action_kind="discrete" if discrete else "continuous",
        action_size=action_size,
    )


def _bounds(values: np.ndarray) -> tuple[float | None, ...]:
    return tuple(float(value) if abs(float(value)) < _UNBOUNDED else None for value in values)


def _image_shape(space: gymnasium.Space) -> tuple[int, ...] | None:
    if (
        isinstance(space, gym_spaces.Box)
        and space.dtype in (np.uint8, np.bool_)
        and len(space.shape) in (2, 3)
    ):
        return (*space.shape, 1)[:3]
    return None


def _converter(space: gymnasium.Space) -> Callable[[Any], np.ndarray]:
    """Every result is a copy, because an environment may reuse its buffer."""
    if shape := _image_shape(space):
        return lambda observation: np.array(observation, np.uint8).reshape(shape)
    if isinstance(space, gym_spaces.Box):
        return lambda observation: np.array(observation, np.float32).reshape(-1)
    return lambda observation: np.array(gym_spaces.flatten(space, observation), np.float32)


class GymEnvs:
    def __init__(self, settings: EnvSettings, count: int) -> None:
        self._id = settings.id
        self._envs = [make_env(settings) for _ in range(count)]
        self._convert = _converter(self._envs[0].observation_space)
        self._first_action = int(getattr(self._envs[0].action_space, "start", 0))
        self._lives = [0] * count

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        observations = []
        for index, seed in zip(which.tolist(), seeds, strict=True):
            observation, info = self._envs[index].reset(seed=seed)
            self._lives[index] = info.get("lives", 0)
            observations.append(self._convert(observation))
        return self._finite(np.array(observations), "observation")

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        results = []
        for index, action in zip(which.tolist(), actions.tolist(), strict=True):
            observation, reward, terminated, truncated, info = self._envs[index].step(
                action + self._first_action
            )
            lives, self._lives[index] = self._lives[index], info.get("lives", 0)
            life_lost = self._lives[index] < lives
            results.append(
                (self._convert(observation), float(reward), bool(terminated), bool(truncated), life_lost)
            )
        outcome = Outcome(*map(np.array, zip(*results, strict=True)))
        self._finite(outcome.observation, "observation")
        self._finite(outcome.reward, "reward")
        return outcome

    def render(self, index: int) -> Any:
        return self._envs[index].render()

    @property
    def fps(self) -> float | None:
        return self._envs[0].metadata.get("render_fps")

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _finite(self, values: np.ndarray, what: str) -> np.ndarray:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise RunError(f"{self._id} returned a NaN or infinite {what}.")
        return values
