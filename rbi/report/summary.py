"""A study's table and its curves, as numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbi.report.statistics import estimate, human_normalised
from rbi.report.study import Study, Trial

_GRID = 100


class Row(NamedTuple):
    """Of each run's last score, since its best one is lucky. The interval is a 95% bootstrap over seeds."""

    method: str
    env: str
    runs: int
    scored_by: str
    min_env_steps: int  # When the runs' last scores were taken.
    max_env_steps: int
    folders: str = ""
    mean: float | None = None
    iqm: float | None = None
    low: float | None = None
    high: float | None = None
    human_iqm: float | None = None
    human_low: float | None = None
    human_high: float | None = None


class Point(NamedTuple):
    method: str
    env: str
    x: float
    running: int  # A run that has ended keeps its last score.
    iqm: float
    low: float | None
    high: float | None


def table(study: Study) -> Iterator[Row]:
    for method, by_env in study.items():
        games: dict[str, list[float]] = {}
        for env, trials in by_env.items():
            scores = [float(trial.scores[-1]) for trial in trials]
            folders = " ".join(trial.path.resolve().name for trial in trials)
            row = Row(
                method,
                env,
                len(trials),
                _source(trials),
                *_steps(trials),
                folders,
                float(np.mean(scores)),
                *estimate([scores]),
            )
            if normalised := [each for score in scores if (each := human_normalised(env, score)) is not None]:
                games[env] = normalised
                row = _with_human(row, [normalised])
            yield row
        if len(games) > 1:
            trials = [trial for env in games for trial in by_env[env]]
            yield _with_human(
                Row(method, f"{len(games)} Atari games", len(trials), _source(trials), *_steps(trials)),
                [*games.values()],
            )


def _with_human(row: Row, by_game: list[list[float]]) -> Row:
    iqm, low, high = estimate(by_game)
    return row._replace(human_iqm=iqm, human_low=low, human_high=high)


def curves(study: Study) -> Iterator[Point]:
    for method, by_env in study.items():
        for env, trials in by_env.items():
            grid = np.unique(np.concatenate([trial.x for trial in trials]))
            grid = grid[grid >= max(trial.x[0] for trial in trials)]  # Until then, some run has no score.
            for x in (grid if len(grid) <= _GRID else np.linspace(grid[0], grid[-1], _GRID)).tolist():
                scores = [float(np.interp(x, trial.x, trial.scores)) for trial in trials]
                yield Point(
                    method, env, x, sum(bool(trial.x[-1] >= x) for trial in trials), *estimate([scores])
                )


def _steps(trials: list[Trial]) -> tuple[int, int]:
    return min(trial.env_steps for trial in trials), max(trial.env_steps for trial in trials)


def _source(trials: list[Trial]) -> str:
    return " and ".join(sorted({trial.source for trial in trials}))
