"""Groups of environments that are built from other groups."""

from collections.abc import Sequence

import numpy as np

from rbi.envs.calls import CLOSE, RESET, STEP, UNKNOWN
from rbi.envs.interface import Envs, Outcome
from rbi.envs.watchdog import Watchdog
from rbi.spaces.wrapper_state import Statistics

_NO_PLACE = (UNKNOWN,) * 4


class _Wrapper:
    def __init__(self, envs: Envs) -> None:
        self._envs = envs

    def action_masks(self, which: np.ndarray) -> np.ndarray | None:
        return self._envs.action_masks(which)

    def note_episode(self, env: int, number: int) -> None:
        self._envs.note_episode(env, number)

    def note_finished(self, which: np.ndarray) -> None:
        self._envs.note_finished(which)

    def close(self) -> None:
        self._envs.close()


class Capped(_Wrapper):
    """Truncates episodes at a number of steps or at a score."""

    def __init__(self, envs: Envs, count: int, max_steps: int, score_cap: float | None) -> None:
        super().__init__(envs)
        self._max_steps = max_steps
        self._score_cap = np.inf if score_cap is None else score_cap
        self._steps = np.zeros(count, np.int64)
        self._scores = np.zeros(count)

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        self._steps[which] = 0
        self._scores[which] = 0
        return self._envs.reset(which, seeds)

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome = self._envs.step(which, actions)
        self._steps[which] += 1
        self._scores[which] += outcome.reward
        capped = (self._steps[which] >= self._max_steps) | (self._scores[which] >= self._score_cap)
        truncated = outcome.truncated | (capped & ~outcome.failed)
        if (ended := outcome.terminated | truncated).any():
            self.note_finished(which[ended])
        return outcome._replace(truncated=truncated)


class Standardised(_Wrapper):
    """Scales observations by fixed statistics."""

    def __init__(self, envs: Envs, statistics: Statistics) -> None:
        super().__init__(envs)
        self._standardise = statistics.standardise

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        return self._standardise(self._envs.reset(which, seeds))

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome = self._envs.step(which, actions)
        return outcome._replace(observation=self._standardise(outcome.observation))


class Watched(_Wrapper):
    """For a group that steps in one call, and so cannot lose one of them alone."""

    def __init__(self, envs: Envs, watchdog: Watchdog) -> None:
        super().__init__(envs)
        self._call = watchdog.call

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        return self._call(RESET, _NO_PLACE, self._envs.reset, which, seeds, limits=len(which))

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        return self._call(STEP, _NO_PLACE, self._envs.step, which, actions, limits=len(which))

    def close(self) -> None:
        self._call(CLOSE, _NO_PLACE, self._envs.close)
