"""Stored runs, for people's own code."""

import copy
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rbi.config.bundled import locate_run
from rbi.inspect.catalogue import Catalogue, Query
from rbi.inspect.declared import ask_environment, declared_spaces
from rbi.inspect.episode import Episode
from rbi.inspect.shards import ShardReader
from rbi.store.metrics import read_metrics
from rbi.store.run import Run

if TYPE_CHECKING:
    from rbi.export.windows import Windows


class StoredRun:
    """A run as it was when opened. It only reads."""

    def __init__(self, run: Run) -> None:
        self.path = run.path
        self.config = run.manifest.config
        self.spaces = run.spaces
        self._run = run
        self._catalogue = Catalogue(run)
        self._catalogue.freeze()

    def __repr__(self) -> str:
        return f"<StoredRun {self.path}: {self.config['agent']} on {self.config['env']['id']}>"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def refresh(self) -> None:
        """Take in what a live run has published since."""
        self._catalogue.refresh()
        self._catalogue.freeze()

    def episodes(self, **query: Any) -> list[Episode]:
        """The finished training episodes, by id, unless these say otherwise:

        `kind` (training, evaluation, demo or all), `unfinished`, `players`, `min_score`, `max_score`,
        `min_length`, `max_length`, `min_weights`, `max_weights`, `ending`, `info` (key -> (min, max)),
        `best` (a share of those, by score), `sort` (also "info/KEY"), `descending` and `limit`.
        """
        return self._catalogue.episodes(Query.of(query))

    def episode(self, name: int | str, kind: str = "training") -> Episode:
        """An id, or the "best", "worst" or "latest" finished episode of this kind."""
        return self._catalogue.find(name, kind)

    def windows(
        self, length: int, period: int | None = None, cached_shards: int = 256, **query: Any
    ) -> "Windows":
        """A torch Dataset of `length` steps each, one from every `period` steps of `episodes(**query)`."""
        return self._windows(length, period, cached_shards, query, env_terms=False)

    def env_windows(
        self, length: int, period: int | None = None, cached_shards: int = 256, **query: Any
    ) -> "Windows":
        """`windows`, with actions and observations as the environment has them."""
        declared_spaces(self._run)  # Once, and not in each of a loader's workers.
        return self._windows(length, period, cached_shards, query, env_terms=True)

    def _windows(
        self, length: int, period: int | None, cached_shards: int, query: dict[str, Any], env_terms: bool
    ) -> "Windows":
        from rbi.export.windows import Windows

        catalogue = copy.copy(self._catalogue)
        catalogue.reader = ShardReader(self._run, cached_shards)
        episodes = catalogue.episodes(Query.of(query))
        masked = bool(self._run.manifest.config["env"].get("action_mask"))  # Else it is an agent's own field.
        return Windows(episodes, length, length if period is None else period, env_terms, masked)

    def metrics(self) -> list[dict[str, Any]]:
        """The learner's metrics, a dictionary for each line."""
        return list(read_metrics(self._run, "learner"))


def open_run(path: str | os.PathLike[str], *, build_env: bool = False) -> StoredRun:
    """Open a run folder, or "sample" for the one that comes with rbi.

    `build_env` lets a run that is too old to record its environment's own spaces build it, to ask for them.
    """
    run = Run.open(locate_run(Path(path)))
    if build_env:
        ask_environment(run)
    return StoredRun(run)
