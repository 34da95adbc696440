"""Runs the chosen benchmarks, one after another, on one thread."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rbi.bench.measuring import Result
from rbi.errors import unknown
from rbi.machine.compute import prepare_for_compute

log = logging.getLogger(__name__)

NAMES = ("memory", "sampling", "disk", "player", "learner", "episodes", "folder", "writers")


def run_benchmarks(only: Sequence[str], quick: bool) -> list[Result]:
    for name in only:
        if name not in NAMES:
            raise unknown("benchmark", name, NAMES)
    prepare_for_compute(1)
    from rbi.bench import episodes, folder, learning, playing, sampling, space, writers

    # Memory comes first, before others have left freed pages for it to reuse.
    benchmarks = (
        space.measure_memory,
        sampling.measure_sampling,
        space.measure_disk,
        playing.measure_player,
        learning.measure_learner,
        episodes.measure_episodes,
        folder.measure_folder,
        writers.measure_writers,  # Last, since its count of calls leaves a hook behind.
    )
    results = []
    for name, measure in zip(NAMES, benchmarks, strict=True):
        if name in only or not only:
            log.info("measuring %s", name)
            with tempfile.TemporaryDirectory(prefix="rbi-bench-") as scratch:
                results += measure(Path(scratch), quick)
    return results
