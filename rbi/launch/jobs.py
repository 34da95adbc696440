"""The three kinds of process in a run. Each imports torch only once its threads are sized."""

import contextlib
import faulthandler
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rbi.agents.settings import AgentSettings
from rbi.config.settings import StoreSettings
from rbi.errors import BrokenEnvironmentError, UsageError
from rbi.launch import memory, prepare, resizing
from rbi.launch.children import job_shutdown
from rbi.launch.devices import check_devices, with_any_device
from rbi.launch.host import JobHost
from rbi.launch.offline import check_sources, require_data
from rbi.launch.player_group import play_all, share_of
from rbi.launch.run_log import keeping_log
from rbi.learner.host import NO_PLAYERS
from rbi.machine.compute import prepare_for_compute
from rbi.machine.identity import is_supervised, slurm_job
from rbi.machine.resources import RankPlace, rank_cores, usable_cores
from rbi.machine.shutdown import Shutdown
from rbi.player.learner_watch import NO_LEARNER
from rbi.provenance import record_changes
from rbi.slurm import inside, queue
from rbi.store import files
from rbi.store.evaluator_job import EvaluatorHeartbeat
from rbi.store.heartbeat import players_in_play, read_heartbeat
from rbi.store.lease import Lease, LeaseLostError
from rbi.store.retry import retry
from rbi.store.run import Run

if TYPE_CHECKING:
    from rbi.learner.distributed.process_group import ProcessGroup

log = logging.getLogger(__name__)


def learn(path: Path, overrides: Sequence[str], threads: int | None, player_cores: int = 0) -> None:
    shutdown = job_shutdown()
    place = RankPlace.current()
    if overrides and place.ranks == 1:
        _take_new_sizes(path, overrides, shutdown)
    run, settings = _open(path, shutdown, overrides)
    settings.check_ranks(place.ranks)
    require_data(settings)
    retry(lambda: check_sources(path, settings, run.spaces), shutdown)
    threads = settings.learner.threads or threads or rank_cores(place)
    if place.ranks == 1:  # Several ranks check their devices together.
        check_devices(settings, "learner")
        if not is_supervised():  # A parent has checked.
            memory.check_learner(settings, run.spaces)
        with _then_requeueing(run, shutdown), memory.naming_sizes("The learner", settings):
            _lead(run, settings, threads, shutdown, None, player_cores)
        return
    prepare_for_compute(threads)
    from rbi.learner.distributed.process_group import TorchGroup

    with (
        contextlib.closing(TorchGroup(place, settings, shutdown)) as group,
        memory.naming_sizes("The learner", settings),
    ):
        if place.rank:
            group.follow()
        else:
            with _then_requeueing(run, shutdown):
                _lead(run, settings, threads, shutdown, group)


def _take_new_sizes(path: Path, overrides: Sequence[str], shutdown: Shutdown) -> None:
    run = retry(lambda: Run.open(path), shutdown)
    settings = retry(lambda: prepare.settings_for(path, None, overrides), shutdown)
    if resizing.new_sizes(run, settings):
        prepare.open_to_resume(path, settings, memory.check_learner)


def _lead(
    run: Run,
    settings: AgentSettings,
    threads: int,
    shutdown: Shutdown,
    group: "ProcessGroup | None",
    player_cores: int = 0,
) -> None:
    if settings.eval.cpu_share:
        prepare.check_environment(run, settings.env)
    is_logged = is_supervised() or slurm_job()
    with contextlib.nullcontext() if is_logged else keeping_log() as kept:
        lease = prepare.take_over(run, settings, shutdown, reopen=inside.may_reopen())
        if kept:
            kept.begin(run)
        _learn(run, settings, threads, shutdown, group, lease, player_cores)


def _learn(
    run: Run,
    settings: AgentSettings,
    threads: int,
    shutdown: Shutdown,
    group: "ProcessGroup | None",
    lease: Lease,
    player_cores: int,
) -> None:
    try:
        with lease, contextlib.closing(JobHost(run, settings, lease, shutdown, player_cores)) as host:
            host.tend(evaluator_job_alive=False)
            prepare_for_compute(threads)
            from rbi.learner.loop import Learner

            conclusion = Learner(run, settings, lease, shutdown, host, group).run()
        if not is_supervised():
            log.info("%s: %s", conclusion.state, conclusion.reason)
        if conclusion.reason == NO_PLAYERS:
            shutdown.request(NO_PLAYERS)
    finally:
        with contextlib.suppress(OSError, LeaseLostError):
            lease.check()
            if not is_supervised() and run.stop_reason() is not None:
                queue.end_other_jobs(run)


def play(
    path: Path, index: int | None, players: int | None, threads: int | None, overrides: Sequence[str] = ()
) -> None:
    shutdown = job_shutdown()
    run, settings = _open(path, shutdown, overrides)
    slurm_index, slurm_players = inside.seat()
    players = players or (slurm_players if index is None else None) or settings.players
    index = slurm_index if index is None else index
    if index >= players:
        raise UsageError(f"--index {index} must be below --of, which is {players}.")
    check_devices(settings, "player")
    prepare.check_environment(run, settings.env)
    retry(lambda: prepare.require_writable(run), shutdown)
    if retry(run.stop_reason, shutdown) is not None:
        if is_supervised() or not retry(lambda: _await_reopening(run, settings.store, shutdown), shutdown):
            return
        run, settings = _open(path, shutdown, overrides)  # The learner may have changed its settings.
    retry(lambda: record_changes(run), shutdown)
    threads = settings.player.threads or threads or usable_cores()
    prepare_for_compute(threads)
    if not is_supervised():  # A parent has checked.
        memory.check_player(settings, run.spaces)
    from rbi.player.loop import Player

    with (
        _then_requeueing(run, shutdown),
        _stopping_if_unplayable(run),
        memory.naming_sizes("A player", settings),
    ):
        player = Player(run, settings, index, players, threads, shutdown)
        client = player.client
        if not is_supervised():
            log.info("player %d has started, as index %d of %d", client.player, index, players)
        reason = player.run()
        if not is_supervised():
            log.info(
                "player %d has ended after %s steps: %s", client.player, f"{client.published_steps:,}", reason
            )


def play_many(
    path: Path,
    first: int | None,
    count: int,
    players: int | None,
    threads: int | None,
    overrides: Sequence[str] = (),
) -> None:
    """Each task of an array has `count` players. Within srun, the tasks share those out."""
    shutdown = job_shutdown()
    run = retry(lambda: Run.open(path), shutdown)
    retry(lambda: prepare.require_writable(run), shutdown)
    config = run.manifest.config
    position, elements = inside.array_task() if first is None else (0, 1)
    first = first or position * count
    players = players or max(config["players"], first + count, elements * count)
    if first + count > players:
        raise UsageError(f"--index {first} and --count {count} must stay within --of, which is {players}.")
    indices = share_of(range(first, first + count), *inside.step_task())
    store = StoreSettings(**config["store"])
    if retry(run.stop_reason, shutdown) is not None and not retry(
        lambda: _await_reopening(run, store, shutdown), shutdown
    ):
        return
    if not indices:
        return
    with _then_requeueing(run, shutdown), _stopping_if_unplayable(run):
        threads = threads or max(1, usable_cores() // len(indices))
        play_all(run, indices, players, threads, shutdown, overrides)


@contextlib.contextmanager
def _stopping_if_unplayable(run: Run) -> Iterator[None]:
    """While other players go on, the fault may be this node's. So the last one to fail stops the run."""
    try:
        yield
    except BrokenEnvironmentError as error:
        with contextlib.suppress(OSError):
            if not is_supervised() and not (players_in_play(run) or _players_are_yet_to_try(run)):
                run.request_stop(error.summary)
        raise


def _players_are_yet_to_try(run: Run) -> bool:
    """Those that are queued, or still starting, have no heartbeat."""
    if not slurm_job():
        return False
    beats = (read_heartbeat(run, player) for player in files.numbers_in(run.players, ".json"))
    ended = {slurm_job(), *(beat.process.job for beat in beats if beat and beat.state == "ended")}
    jobs = queue.known_jobs(run)  # A container may have no squeue.
    return jobs is None or any(job.role == "player" and job.id not in ended and not job.stuck for job in jobs)


def _await_reopening(run: Run, settings: StoreSettings, shutdown: Shutdown) -> bool:
    """A player may start before the learner that will extend an ended run."""
    seconds = settings.reopen_seconds if inside.may_reopen() else 0
    log.info(
        "the run has ended (%s). Waiting up to %g s for `rbi learn` to reopen it", run.stop_reason(), seconds
    )
    deadline = time.monotonic() + seconds
    while run.stop_reason() is not None:
        if shutdown.requested or time.monotonic() >= deadline:
            return False
        shutdown.sleep(settings.poll_seconds)
    return True


def follow_with_evaluations(path: Path, threads: int | None = None, overrides: Sequence[str] = ()) -> None:
    """The learner's own evaluator, or a job that takes its place."""
    shutdown = job_shutdown()
    run, settings = _open(path, shutdown, overrides)
    retry(lambda: prepare.require_writable(run), shutdown)
    if not is_supervised():
        prepare.check_environment(run, settings.env)
    retry(lambda: record_changes(run), shutdown)
    prepare_for_compute(threads or (1 if is_supervised() else usable_cores()))
    from rbi.player.evaluation import Evaluator

    with memory.naming_sizes("The evaluator", settings):
        evaluator = Evaluator(
            run, with_any_device(settings), settings.eval.episodes, settings.eval.store, shutdown
        )
    if is_supervised():
        evaluator.follow()
        return
    log.info("evaluating each snapshot that the learner asks for")
    with _then_requeueing(run, shutdown), EvaluatorHeartbeat(run, settings.store.lost_seconds):
        evaluator.follow()
        log.info("the evaluator has ended: %s", shutdown.reason)


def _open(path: Path, shutdown: Shutdown, overrides: Sequence[str] = ()) -> tuple[Run, AgentSettings]:
    faulthandler.enable(sys.__stderr__ or sys.stderr)  # A simulator that segfaults leaves a traceback too.
    run = retry(lambda: Run.open(path.absolute()), shutdown)  # Threads use it while an environment may chdir.
    settings = prepare.stored_settings(run, overrides)
    if is_supervised():  # Its parent replaces what has died, so nobody need give up.
        patient = {
            role: getattr(settings, role).model_copy(update={"give_up_seconds": None})
            for role in ("player", "learner")
        }
        settings = settings.model_copy(update=patient)
    return run, settings


@contextlib.contextmanager
def _then_requeueing(run: Run, shutdown: Shutdown) -> Iterator[None]:
    """Also after a save that failed, since what was published before is still good."""
    refused = False
    try:
        yield
    except (LeaseLostError, UsageError):
        refused = True
        raise
    finally:
        if not (refused or is_supervised()):
            if shutdown.reason == NO_LEARNER:
                inside.wait_in_queue(run, shutdown, "learner")
            elif shutdown.reason == NO_PLAYERS:
                inside.wait_in_queue(run, shutdown, "player")
            else:
                inside.requeue_if_warned(run, shutdown)
