"""Any Gymnasium environment that is not an Atari game. One that fails or hangs is rebuilt."""

import bdb
import contextlib
import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import gymnasium
import numpy as np

from rbi.config.own_code import describe, module_of
from rbi.config.settings import EnvSettings
from rbi.envs.build import build_env
from rbi.envs.calls import BUILD, CLOSE, RESET, STEP, UNKNOWN, Call
from rbi.envs.info import InfoReader
from rbi.envs.interface import NO_INFO, Outcome, ResetFailedError
from rbi.envs.masks import as_mask, find_mask, given_mask
from rbi.envs.results import LARGEST, UnfitValueError, as_flag, as_reward, checked_reset, checked_step
from rbi.envs.spaces import Translator
from rbi.envs.watchdog import HungAtExitError, HungError, Watchdog
from rbi.errors import BrokenEnvironmentError, UsageError
from rbi.machine.guest import Guest
from rbi.spaces.description import Spaces
from rbi.spaces.wrapper_state import UNTOUCHED

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 5
"""The last tries are spread over this long, so that a simulator's brief absence does not end a run."""

_FEWEST_FAILURES = 20
_FAILURES_EACH = 3  # Long episodes can fail in many environments before the first one ends.

Step = tuple[np.ndarray, float, bool, bool, bool]
Result = TypeVar("Result")


def guest_for(settings: EnvSettings) -> Guest:
    return Guest.named(module_of(settings.id) or settings.id)


class GymEnv:
    """One environment, in rbi's terms. It raises whatever the environment raises."""

    def __init__(
        self,
        settings: EnvSettings,
        watchdog: Watchdog | None = None,
        index: int = 0,
        info_reader: InfoReader | None = None,
        stored: Spaces | None = None,
    ) -> None:
        self._settings = settings
        self._wrapper_state = stored.wrapper_state if stored else UNTOUCHED
        self._info_reader = info_reader
        self._watchdog = watchdog or Watchdog(settings)
        self._guest = guest_for(settings)
        self._index = index
        self.episode = self._seed = UNKNOWN
        self._steps = 0
        self.env: gymnasium.Env = self._call(BUILD, build_env, settings, self._wrapper_state)
        self._closed = False
        self.translator = Translator(self.env, settings, stored)
        self.worn_out = False
        self.action_mask = np.ones(self.translator.spaces.mask_size, bool)
        """For the last observation."""
        self._lives = 0
        self._episodes = 0

    @property
    def needs_rebuild(self) -> bool:
        return self.worn_out or self._episodes == self._settings.rebuild_episodes

    def reset(self, seed: int | None) -> np.ndarray:
        if self.needs_rebuild:
            self.close()
            self.env = self._call(BUILD, build_env, self._settings, self._wrapper_state)
            self.worn_out = self._closed = False
            self._episodes = 0
        self._episodes += 1
        self._seed = UNKNOWN if seed is None or seed >= 2**63 else seed  # A `Call` holds no larger one.
        self._steps = 0
        observation, info = checked_reset(self._call(RESET, lambda: self.env.reset(seed=seed)))
        self._lives = info.get("lives", 0)
        if self._settings.action_mask:
            self.action_mask = self._mask(RESET, observation, info)
        return self.translator.observation(observation)

    def step(self, action: np.ndarray) -> Step:
        total = 0.0
        life_lost = False
        for _ in range(self._settings.action_repeat):
            result = self._call(STEP, self.env.step, self.translator.action(action))
            observation, reward, terminated, truncated, info = checked_step(result)
            terminated = as_flag(terminated, "terminated", self.translator.remark)
            truncated = as_flag(truncated, "truncated", self.translator.remark)
            lives, self._lives = self._lives, info.get("lives", 0)
            total += as_reward(reward)
            life_lost = life_lost or self._lives < lives
            if self._info_reader:
                self._info_reader.read(self._index, info)
            if terminated or truncated:
                break
        if abs(total) > LARGEST:
            raise UnfitValueError(f"rewards whose sum over env.action_repeat is beyond float32: {total}")
        if self._settings.action_mask:
            terminated = terminated or not self._read_mask(observation, info, truncated)
            if terminated:  # No action follows, so a method that gives masks need not expect this state.
                self.action_mask = np.ones_like(self.action_mask)
        self._steps += 1
        return self.translator.observation(observation, terminated), total, terminated, truncated, life_lost

    def _read_mask(self, observation: Any, info: Mapping[Any, Any], truncated: bool) -> bool:
        """False if a truncated episode has none. Then no action's value could stand for the rest."""
        try:
            self.action_mask = self._mask(STEP, observation, info)
        except Exception as error:  # The environment's own code may raise anything.
            if not truncated or isinstance(error, bdb.BdbQuit | HungError | HungAtExitError):
                raise
            what = error if isinstance(error, UnfitValueError) else f"no mask, but {describe(error)}"
            self.translator.remark("mask", f"truncated=True and {what}. That counts as terminated")
            return False
        return True

    def _mask(self, activity: int, observation: Any, info: Mapping[Any, Any]) -> np.ndarray:
        key = str(self._settings.action_mask)
        if (found := given_mask(key, observation, info)) is None:
            found = self._call(activity, find_mask, key, self.env, observation, info)
        return as_mask(found, self.translator.spaces)

    def render(self) -> Any:
        return self._guest.call(self.env.render)

    @property
    def when(self) -> str:
        """Of the last call."""
        return Call(0, 0, *self._last_call).when

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(Exception):  # One that has failed may fail here too.
            try:
                self._call(CLOSE, self.env.close)
            except (HungError, HungAtExitError) as error:
                log.warning("%s. It is left open", error)

    def _call(self, activity: int, function: Callable[..., Result], *arguments: Any) -> Result:
        place = (self._index, self.episode, self._seed, self._steps)
        self._last_call = (activity, *place)
        try:
            return self._guest.call(self._watchdog.call, activity, place, function, *arguments)
        except SystemExit as error:
            if activity not in (BUILD, CLOSE):
                raise
            raise UsageError(f"env.id: '{self._settings.id}' exits {self.when}: {describe(error)}") from None


class GymEnvs:
    def __init__(
        self, settings: EnvSettings, count: int, watchdog: Watchdog, stored: Spaces | None = None
    ) -> None:
        self._id = settings.id
        self._guest = guest_for(settings)
        self._info_reader = InfoReader(settings, count) if settings.info_keys else None
        self._envs = [GymEnv(settings, watchdog, index, self._info_reader, stored) for index in range(count)]
        spaces = self._envs[0].translator.spaces
        self._nothing: Step = (
            np.zeros(spaces.observation_shape, spaces.observation_dtype),
            0.0,
            False,
            False,
            False,
        )
        self._most_failures = max(_FEWEST_FAILURES, _FAILURES_EACH * count)
        self._has_stepped = False  # Until then, a simulator may still be starting.
        self._remarked: set[str] = set()
        self._failures = 0
        self._failures_in_a_row = 0

    def reset(self, which: np.ndarray, seeds: Sequence[int | None]) -> np.ndarray:
        if self._info_reader:
            self._info_reader.begin(which)
        observations = []
        rebuilds = any(self._envs[index].needs_rebuild for index in which.tolist())
        try:
            with self._guest.running(thorough=rebuilds or not self._has_stepped):
                for index, seed in zip(which.tolist(), seeds, strict=True):
                    observations.append(self._envs[index].reset(seed))
        except (Exception, SystemExit) as error:  # The environment's own code may raise anything.
            raise ResetFailedError(self._note_failure(which[len(observations)], error)) from None
        self._log_remarks()
        return np.array(observations)

    def step(self, which: np.ndarray, actions: np.ndarray) -> Outcome:
        results = []
        failed = np.zeros(len(which), bool)
        errors: dict[int, BaseException] = {}
        with self._guest.running(thorough=not self._has_stepped):
            for k, index in enumerate(which.tolist()):
                try:
                    results.append(self._envs[index].step(actions[k]))
                except (bdb.BdbQuit, HungAtExitError):
                    raise
                except (Exception, SystemExit) as error:
                    errors[index] = error
                    results.append(self._nothing)
                    failed[k] = True
        self._has_stepped = True
        self._log_remarks()  # Only now, since the environment may have its own logging.
        for index, cause in errors.items():
            self._note_failure(index, cause)
        info = self._info_reader.take(which) if self._info_reader else NO_INFO
        return Outcome._make([*map(np.array, zip(*results, strict=True)), failed, info])

    def action_masks(self, which: np.ndarray) -> np.ndarray:
        return np.array([self._envs[index].action_mask for index in which.tolist()])

    def note_episode(self, env: int, number: int) -> None:
        self._envs[env].episode = number

    def note_finished(self, which: np.ndarray) -> None:
        self._failures_in_a_row = 0
        if self._info_reader:
            self._info_reader.note_finished(which)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _log_remarks(self) -> None:
        for env in self._envs:
            while env.translator.remarks:
                topic, text = env.translator.remarks.popitem()
                if topic not in self._remarked:
                    self._remarked.add(topic)
                    log.warning("%s returned %s (first %s)", self._id, text, env.when)

    def _note_failure(self, index: int, error: BaseException) -> str:
        if isinstance(error, bdb.BdbQuit | HungAtExitError):  # The user has quit a debugger, or the job.
            raise error
        self._envs[index].worn_out = True
        self._failures += 1
        self._failures_in_a_row += 1
        crashed = not isinstance(error, UnfitValueError)
        hung = isinstance(error, HungError)
        what = f"raised {describe(error)}" if crashed else f"returned {error}"
        cause = str(error) if hung else f"{self._id} {what}, {self._envs[index].when}"
        if self._failures_in_a_row >= self._most_failures:
            self._failures_in_a_row = 0
            raise BrokenEnvironmentError(
                f"{cause}. It has failed {self._most_failures} times in a row, and finished no episode.",
                "".join(traceback.format_exception(error)) if crashed else "",
            ) from None
        if hung or self._failures.bit_count() == 1:  # Ever more rarely, so that the log stays short.
            log.warning("%s. Its episode is abandoned (failure %d)", cause, self._failures)
        if 2 * self._failures_in_a_row > self._most_failures:
            time.sleep(2 * PATIENCE_SECONDS / self._most_failures)
        return cause
