"""What the page asks about a run."""

import contextlib
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rbi.errors import RunError, UsageError
from rbi.inspect.catalogue import Catalogue, Query
from rbi.inspect.episode import Episode
from rbi.inspect.folders import KINDS
from rbi.inspect.pictures import Pictures
from rbi.inspect.steps import plain_numbers, step_columns
from rbi.inspect.survey import Surveyor
from rbi.slurm.queue import Job
from rbi.spaces.description import real_time_fps
from rbi.store import filmstrip
from rbi.store.run import Run
from rbi.viewer.films import PICTURE_ROWS, Films
from rbi.viewer.overview_answers import OverviewAnswers
from rbi.viewer.units import reward_units
from rbi.viewer.vectors import curves_of, first_values, vector_size

Result = TypeVar("Result")

PAGE_ROWS = 100
CHUNK_ROWS = 32

_REFRESH_SECONDS = 2
_MOST_OBSERVED_VALUES = 64
_NOT_DRAWN = ("q_distribution", "value_distribution")


class Answers:
    def __init__(
        self,
        run: Run,
        jobs_of: Callable[[Run], list[Job] | None] | None = None,
        catalogue: Catalogue | None = None,
    ) -> None:
        """With no `catalogue`, the run is indexed when its episodes are first asked for."""
        self.source = source_of(run.path, run.manifest.id)
        self.overview = OverviewAnswers(run, Surveyor(run, jobs_of))
        self._run = run
        self._jobs_of = jobs_of
        self._successor: Answers | None = None
        self._opened = catalogue
        self._catalogue_lock = threading.Lock()
        self._refreshed_at = -math.inf
        self._first_weights: dict[tuple[int, int], int] = {}

    def current(self) -> "Answers":
        """Those of the run that is at the path now, which may have taken this one's place."""
        run = Run.open(self._run.path)
        if (latest := self._successor or self).source != source_of(run.path, run.manifest.id):
            latest = self._successor = Answers(run, self._jobs_of)
        return latest

    def episodes(self, query: Mapping[str, str]) -> dict[str, Any]:
        wanted = Query(
            kind=query.get("kind", "training"),
            unfinished="unfinished" in query,
            sort=query.get("sort", "id"),
            descending="descending" in query,
            limit=PAGE_ROWS,
            ending=query.get("ending"),
        )
        start = max(0, int(query.get("page", 0))) * PAGE_ROWS
        with self._catalogue_lock:
            self._refresh()
            found = self._catalogue.episodes(wanted, start)
            total = self._catalogue.count_matching(wanted)
            keys = self._catalogue.info_keys()
        listed = [self._facts(each) for each in found]
        return {"total": total, "page_rows": PAGE_ROWS, "info_keys": keys, "episodes": listed}

    def stored(self, query: Mapping[str, str]) -> dict[str, Any]:
        """How many ended episodes of each kind are stored, and the best in the folder of an `evaluation`."""
        folder = int(query.get("evaluation", -1))
        with self._catalogue_lock:
            self._catalogue.refresh()  # The page compares these with the counts that it has just been given.
            counts = {kind: self._catalogue.count(kind, unfinished=False) for kind in KINDS}
            best = Query("evaluation", players=[folder], sort="score", descending=True, limit=1)
            found = self._catalogue.summaries(best)
        return {"counts": counts, "best_episode": found[0].id if found else None}

    def episode(self, name: str, films: Films | None) -> dict[str, Any]:
        episode = self._find(name, refreshed=True)
        spaces = self._run.spaces
        named = range(0 if spaces.action_kind == "multi_discrete" else min(spaces.action_size, 1024))
        return {
            **self._facts(episode),
            "seed": None if episode.seed is None else str(episode.seed),
            "caveat": episode.caveat,
            "first_step": episode.first_step,
            "rows": len(episode.observations),
            "chunk_rows": CHUNK_ROWS,
            "frame_shape": Pictures(self._run.spaces).shape,
            "picture_rows": PICTURE_ROWS if films else None,
            "vector_size": vector_size(spaces),
            "value_units": reward_units(self._run.manifest.config, spaces.wrapper_state.reward_scaling),
            "continuous": spaces.continuous,
            "part_choices": None if spaces.discrete else spaces.part_choices or None,
            "fps": real_time_fps(self._run.manifest.config["env"]["id"]),
            "action_names": [spaces.action_name(action) for action in named],
            "action_low": spaces.action_low,
            "action_high": spaces.action_high,
            "env_actions": plain_numbers(spaces.env_actions(episode.actions)),
            "steps": {
                name: each for name, each in step_columns(episode, spaces).items() if name not in _NOT_DRAWN
            },
        }

    def curves(self, name: str) -> dict[str, Any]:
        self._require_vector()
        return self._read(name, lambda episode: curves_of(episode, self._run.spaces))

    def observations(self, name: str, step: int) -> bytes | dict[str, Any]:
        """From this step on: one filmstrip or, for a vector, the first of its values."""
        rows = self._rows(name, step)
        if self._run.spaces.png:
            return filmstrip.encode(Pictures(self._run.spaces).of(rows))
        return {"values": plain_numbers(first_values(rows)[:, :_MOST_OBSERVED_VALUES])}

    def values(self, name: str, step: int) -> dict[str, Any]:
        """From this step on: a value for each of `curves`."""
        self._require_vector()
        rows = self._rows(name, step)
        return {"values": plain_numbers(first_values(self._catalogue.reader.packing.array_of(rows)))}

    def pictures(self, name: str, step: int, films: Films | None) -> bytes | dict[str, Any]:
        if films is None:
            return {"refusal": "rbi view runs the environment's code only with --render."}
        episode = self._find(name)
        if (row := _row_of(episode, step)) % PICTURE_ROWS:
            raise ValueError(f"A strip of pictures begins at every {PICTURE_ROWS}th stored step.")
        return films.strip(self.source, self._run, episode, row)

    def _facts(self, episode: Episode) -> dict[str, Any]:
        return {
            **episode.summary._asdict(),
            "info": episode.info,
            "first_weights_version": self._first_weights_of(episode),
            "damage": episode.damage,
        }

    def _first_weights_of(self, episode: Episode) -> int | None:
        """It is in no index, and a live list asks for it every few seconds."""
        key = episode.id, episode.first_step
        if (version := self._first_weights.get(key)) is None:
            with contextlib.suppress(UsageError, RunError, OSError):  # The episode's own page says why.
                version = self._first_weights[key] = episode.first_weights_version
        return version

    def _require_vector(self) -> None:
        if not vector_size(self._run.spaces):
            raise UsageError("This run's observations hold only images.")

    def _rows(self, name: str, step: int) -> np.ndarray:
        def rows(episode: Episode) -> np.ndarray:
            row = _row_of(episode, step)
            return episode.observations.packed(slice(row, row + CHUNK_ROWS))

        return self._read(name, rows)

    def _read(self, name: str, read: Callable[[Episode], Result]) -> Result:
        try:
            return read(self._find(name))
        except UsageError:  # The disk budget may have just moved the episode to kept/.
            return read(self._find(name, refreshed=True))

    def _find(self, name: str, refreshed: bool = False) -> Episode:
        with self._catalogue_lock:
            if refreshed:
                self._refresh()
            return self._catalogue.find(name)

    @property
    def _catalogue(self) -> Catalogue:
        """Each request first takes it under the lock."""
        self._opened = self._opened or Catalogue(self._run)
        return self._opened

    def _refresh(self) -> None:
        if time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            self._catalogue.refresh()
            self._refreshed_at = time.monotonic()


def source_of(path: Path, run_id: str | None = None) -> str:
    """Tells one run or study from another. A copy has its original's id, and the first runs had none."""
    return hashlib.sha256(os.fsencode(f"{run_id} {path.stat().st_ino} {path.resolve()}")).hexdigest()[:32]


def _row_of(episode: Episode, step: int) -> int:
    if not 0 <= (row := step - episode.first_step) < len(episode.observations):
        raise UsageError(
            f"Of episode {episode.id}, only steps {episode.first_step} to {episode.length} are stored."
        )
    return row
