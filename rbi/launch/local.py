"""`rbi train`: the learner and the players as child processes of this one."""

import functools
import logging
import signal
from collections.abc import Callable
from pathlib import Path

from rbi.agents.settings import AgentSettings
from rbi.errors import RunError
from rbi.launch import memory, prepare
from rbi.launch.children import Child, ChildFailedError, end_children, job_shutdown
from rbi.launch.devices import check_devices
from rbi.launch.offline import require_data
from rbi.launch.run_log import keeping_log
from rbi.machine.resources import usable_cores
from rbi.machine.shutdown import Shutdown
from rbi.slurm import inside
from rbi.store.progress import read_progress
from rbi.store.retry import retry
from rbi.store.run import Run

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


def create_or_open(path: Path, settings: AgentSettings, serial: bool = False) -> Run:
    """Check that this machine can train with these settings, and say what it is about to do."""
    require_data(settings)
    check_devices(settings, "learner", "player")
    resuming = Run.exists(path)
    fits = functools.partial(memory.check_training, serial=serial)
    if resuming:
        run = prepare.open_to_resume(path, settings, fits)
    else:
        run = prepare.create_run(path, settings, prepare.check_new_run(path, settings, fits))
    verb = "resuming" if resuming else "training"
    players = f"{settings.players_to_start} player{'s' * (settings.players_to_start != 1)}"
    log.info("%s %s on %s in %s, with %s", verb, settings.agent, settings.env.id, path, players)
    return run


def train(
    path: Path, settings: AgentSettings, on_tick: Callable[[Run], None], cores: int | None = None
) -> Run:
    """Create or resume a run, and supervise it until it ends or a signal comes."""
    resuming = Run.exists(path)
    with keeping_log() as kept:
        run = create_or_open(path, settings)
        shutdown = job_shutdown()
        if resuming:
            # Before any player starts, or it would obey the old stop request.
            with prepare.take_over(run, settings, shutdown, reopen=inside.may_reopen()):
                pass
        kept.begin(run)
        with memory.naming_sizes("The run", settings):
            _run_children(run, settings, shutdown, on_tick, cores)
        kept.conclude()
    inside.requeue_if_warned(run, shutdown)
    return run


def learner_options(settings: AgentSettings, cores: int) -> list[str]:
    """It gets the cores that the players leave, and theirs while they wait, unless its threads are set."""
    if settings.learner.threads:
        return []
    threads = max(1, cores - settings.players_to_start * (settings.player.threads or 1))
    return [f"--threads={threads}", f"--player-cores={cores - threads}"]


def _run_children(
    run: Run, settings: AgentSettings, shutdown: Shutdown, on_tick: Callable[[Run], None], cores: int | None
) -> None:
    players = settings.players_to_start
    sizes = learner_options(settings, cores or usable_cores())
    learner = Child("learner", run, ["learn", *sizes], restart_on_error=False)
    children = [learner]
    try:
        for index in range(players):
            seat = [f"--index={index}", f"--of={players}", "--threads=1"]
            children.append(Child(f"player {index}", run, ["play", *seat]))
        _supervise(run, children, shutdown, on_tick)
    finally:
        hurried = end_children(children, shutdown)
    if learner.exit_code == -signal.SIGKILL and learner not in hurried:
        raise RunError(
            "The learner was killed as the run ended, so it may not have saved. "
            "The same command goes on from its last checkpoint."
        )
    if learner.exit_code and learner.exit_code > 0:
        raise ChildFailedError(learner.name, learner.exit_code)


def _supervise(run: Run, children: list[Child], shutdown: Shutdown, on_tick: Callable[[Run], None]) -> None:
    learner = children[0]

    def look() -> bool:
        """Returns False once the run has ended."""
        ended = [child for child in children if not child.running]
        if ended and run.stop_reason() is not None:
            if learner in ended:
                return False
        elif not shutdown.requested:
            for child in ended:
                progress = read_progress(run)
                child.keep_alive(progress.updates if child is learner else progress.env_steps)
        on_tick(run)
        return True

    while not shutdown.requested:
        if not retry(look, shutdown):
            return
        shutdown.sleep(_TICK_SECONDS)
    log.info("%s: saving and ending. A second Ctrl-C ends at once", shutdown.reason)
