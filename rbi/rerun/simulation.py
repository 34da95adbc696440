"""Plays a stored episode again from its seed and its actions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rbi.config.own_code import extend_import_path
from rbi.config.settings import EnvSettings
from rbi.config.sources import merge, read_overrides
from rbi.config.validation import validate_section
from rbi.envs.absent import require_env
from rbi.envs.camera import Camera, make_camera
from rbi.envs.interface import SOLE_ENV
from rbi.envs.make import check_unchanged, make_envs
from rbi.errors import RunError, UsageError
from rbi.inspect.episode import Episode
from rbi.provenance import offering_copy
from rbi.store.run import Run


class Difference(NamedTuple):
    step: int
    what: str

    def __str__(self) -> str:
        return f"step {self.step} differs: {self.what}"


class Simulation:
    def __init__(self, run: Run, episode: Episode, overrides: Sequence[str] = ()) -> None:
        """`overrides` may give a `python_path`."""
        if not episode.whole:
            raise UsageError(f"Episode {episode.id} cannot be re-simulated without its first actions.")
        self._settings = validate_section(run.manifest.config["env"], EnvSettings, "env.", str(run.path))
        require_env(self._settings)
        if episode.seed is None:
            why = "it was imported without one" if run.manifest.imported else "env.seed_each_episode is false"
            raise UsageError(
                f"Episode {episode.id} has no seed of its own ({why}), "
                "so it cannot be checked or re-simulated."
            )
        extend_import_path(merge(run.manifest.config, read_overrides(overrides)))
        with offering_copy(run):
            check_unchanged(self._settings, run.spaces)
        self._spaces = run.spaces
        self._episode = episode
        self._seed = episode.seed

    def first_difference(self, on_progress: Callable[[int], None] = lambda step: None) -> Difference | None:
        for step, difference in enumerate(self._compare()):
            if difference:
                return difference
            on_progress(step)
        return None

    def film(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a picture for each stored observation, and how many make a second."""
        camera = make_camera(self._settings, self._spaces)
        return self._pictures(camera, camera.reset(self._seed)), camera.fps

    def _pictures(self, camera: Camera, first: np.ndarray) -> Iterator[np.ndarray]:
        for row, difference in zip(range(len(self._episode.observations)), self._compare(), strict=False):
            if difference:
                raise RunError(f"The re-simulation is not episode {self._episode.id}, since {difference}.")
            yield camera.step(self._episode.actions[row - 1]) if row else first

    def _compare(self) -> Iterator[Difference | None]:
        """Yield one verdict for the first observation, and one for the results of each action."""
        episode = self._episode
        stored = map(episode.observations.packed, range(len(episode.observations)))
        envs = make_envs(self._settings, 1, training=episode.kind == "training", stored=self._spaces)
        with contextlib.closing(envs):
            first = envs.reset(SOLE_ENV, [self._seed])[0]
            yield _observations_differ(0, "the first observation", next(stored), first)
            for step, action in enumerate(episode.actions):
                outcome = envs.step(SOLE_ENV, action[None])
                difference = Difference(step, "the environment failed") if outcome.failed[0] else None
                for name in ("reward", "terminated", "truncated", "life_lost"):
                    was = episode.fields[name][step]
                    if (now := getattr(outcome, name).astype(was.dtype)[0]) != was:
                        difference = difference or Difference(
                            step, f"{name} was stored as {was}, and is now {now}"
                        )
                if not difference and (after := next(stored, None)) is not None:
                    difference = _observations_differ(
                        step, "the observation after it", after, outcome.observation[0]
                    )
                yield difference


def _observations_differ(step: int, which: str, stored: np.ndarray, found: np.ndarray) -> Difference | None:
    count = np.count_nonzero(stored != found)
    return Difference(step, f"{count} of the {stored.size} values of {which} are others") if count else None
