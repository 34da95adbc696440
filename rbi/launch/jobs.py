"""The three kinds of process in a run. Each imports torch only once its threads are sized."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from rbi.config.settings import StoreSettings
from rbi.errors import UsageError
from rbi.launch import prepare
from rbi.launch.children import Child, is_supervised, job_shutdown
from rbi.machine.resources import prepare_for_compute, usable_cores
from rbi.machine.shutdown import Shutdown
from rbi.store.run import Run

log = logging.getLogger(__name__)

_EVALUATOR_EXIT_SECONDS = 5


def learn(path: Path, overrides: Sequence[str], threads: int | None) -> None:
    shutdown = job_shutdown()
    run = Run.open(path)
    settings = prepare.stored_settings(run, overrides)
    prepare.check_devices(settings.learner.device)
    if settings.eval.cpu_share:
        prepare.check_environment(run, settings)
    with prepare.take_over(run, settings, shutdown, reopen=not is_supervised()) as lease:
        evaluator = (
            Child("evaluator", ["eval", "--follow", "--", str(path)]) if settings.eval.cpu_share else None
        )
        try:
            prepare_for_compute(settings.learner.threads or threads or usable_cores())
            from rbi.learner.loop import Learner

            def keep_evaluator_alive() -> None:
                latest = lease.progress.latest_evaluation
                if evaluator and not shutdown.requested:
                    evaluator.keep_alive(latest.weights_version if latest else 0)

            ending = Learner(run, settings, lease, shutdown, keep_evaluator_alive).run()
        finally:
            if evaluator:
                evaluator.ask_to_end()
                evaluator.join(_EVALUATOR_EXIT_SECONDS)
    if not is_supervised():
        log.info("%s: %s", ending.state, ending.reason)


def play(path: Path, index: int | None, players: int | None, threads: int | None) -> None:
    shutdown = job_shutdown()
    run = Run.open(path)
    settings = prepare.stored_settings(run)
    slurm_index, slurm_players = _slurm_seat()
    players = players or (slurm_players if index is None else None) or settings.players
    index = slurm_index if index is None else index
    if index >= players:
        raise UsageError(f"--index {index} must be below --of, which is {players}.")
    prepare.check_devices(settings.player.device)
    prepare.check_environment(run, settings)
    prepare.require_writable(run)
    if run.stop_reason() is not None:
        if is_supervised() or not _await_reopening(run, settings.store, shutdown):
            return
        run = Run.open(path)  # The learner may have changed its settings.
        settings = prepare.stored_settings(run)
    threads = settings.player.threads or threads or usable_cores()
    prepare_for_compute(threads)
    from rbi.player.loop import Player

    player = Player(run, settings, index, players, threads, shutdown)
    if not is_supervised():
        log.info("player %d has started, as index %d of %d", player.id, index, players)
    reason = player.run()
    if not is_supervised():
        log.info("player %d has ended after %s steps: %s", player.id, f"{player.published_steps:,}", reason)


def _await_reopening(run: Run, settings: StoreSettings, shutdown: Shutdown) -> bool:
    """A player may start before the learner that will extend an ended run."""
    seconds = settings.reopen_seconds
    log.info(
        "the run has ended (%s). Waiting up to %g s for `rbi learn` to reopen it", run.stop_reason(), seconds
    )
    deadline = time.monotonic() + seconds
    while run.stop_reason() is not None:
        if shutdown.requested or time.monotonic() >= deadline:
            return False
        shutdown.sleep(settings.poll_seconds)
    return True


def follow_with_evaluations(path: Path) -> None:
    shutdown = job_shutdown()
    run = Run.open(path)
    settings = prepare.stored_settings(run)
    prepare.require_writable(run)
    prepare_for_compute(1)
    from rbi.player.evaluation import Evaluator

    Evaluator(run, settings, settings.eval.episodes, settings.eval.store, shutdown).follow()


def _slurm_seat() -> tuple[int, int | None]:
    """This task's index, and the number of tasks: across a job array, within `srun`, or both."""
    slurm = {
        name: int(value)
        for name, value in os.environ.items()
        if name.startswith("SLURM_") and value.isdigit()
    }
    tasks = slurm.get("SLURM_STEP_NUM_TASKS")
    rank = slurm.get("SLURM_PROCID", 0) if tasks else 0
    if "SLURM_ARRAY_TASK_ID" not in slurm:
        return rank, tasks
    position = slurm["SLURM_ARRAY_TASK_ID"] - slurm.get("SLURM_ARRAY_TASK_MIN", 0)
    elements = slurm.get("SLURM_ARRAY_TASK_COUNT", position + 1)
    position = position // slurm.get("SLURM_ARRAY_TASK_STEP", 1) % elements
    return position * (tasks or 1) + rank, elements * (tasks or 1)
