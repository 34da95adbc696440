"""`rbi submit`: queues whatever jobs a run lacks, all of them or none."""

import contextlib
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rbi.agents.settings import AgentSettings
from rbi.config.resume import changes
from rbi.config.slurm import last_value
from rbi.envs.make import probe_spaces
from rbi.errors import RunError, UsageError
from rbi.launch import memory, prepare
from rbi.launch.footprint import Estimate, Footprint
from rbi.learner.host import NO_PLAYERS
from rbi.machine.shutdown import Shutdown
from rbi.provenance import note_changes
from rbi.slurm import commands, queue
from rbi.slurm.scripts import Script, Scripts
from rbi.store import files
from rbi.store.completion import finished_by
from rbi.store.heartbeat import read_heartbeat
from rbi.store.lease import live_holder
from rbi.store.progress import read_progress
from rbi.store.run import Run

_SPREAD_ADVICE = "\nIf no node is large enough, slurm.players_per_job=N puts at most N players on each."


class Submission(NamedTuple):
    queued: dict[str, Script]  # Under each job's id.
    found: list[queue.Job]
    changed_keys: set[str]
    finished_by: str | None = None  # The stop that must be raised for the run to go on.


def dry_run(path: Path, settings: AgentSettings) -> list[Script]:
    """The scripts that `submit` would queue. Nothing is written."""
    settings.check_ranks(settings.slurm.learner.ranks)
    if not Run.exists(path):
        prepare.check_new_run(path, settings, memory.check_job)
        return _missing(path, settings, [], has_learner=False)
    run = prepare.open_to_resume(path, settings, memory.check_job, dry_run=True)
    note_changes(run)
    jobs = [job for job in queue.known_jobs(run) or [] if not job.held_by_requeue]
    return _missing(path, settings, jobs, _has_learner(run, settings, jobs, Shutdown()))


def footprint(path: Path, settings: AgentSettings) -> Footprint:
    spaces = (
        Run.open(path).spaces
        if Run.exists(path)
        else probe_spaces(settings.env, prepare.inherited_spaces(settings))
    )
    return Estimate(settings, spaces).footprint()


def whole_run(path: Path, settings: AgentSettings) -> list[Script]:
    """The scripts of a run that has no job."""
    settings.check_ranks(settings.slurm.learner.ranks)
    return _missing(path, settings, [], has_learner=False)


def submit(path: Path, settings: AgentSettings, shutdown: Shutdown | None = None) -> Submission:
    whole_run(path, settings)  # A script that cannot be written is refused first.
    commands.require("sbatch")
    is_new = not Run.exists(path)
    had_folder = path.exists()
    if is_new:
        run = prepare.create_run(path, settings, prepare.check_new_run(path, settings, memory.check_job))
    else:
        run = prepare.open_to_resume(path, settings, memory.check_job)
    prepare.require_writable(run)
    if reached := finished_by(run, settings.stop):
        return Submission({}, [], set(), finished_by=f"stop.{reached}")
    note_changes(run)
    shutdown = shutdown or Shutdown.on_signals()
    changed = changes(prepare.stored_settings(run).model_dump(), settings.model_dump()).keys() - {"players"}
    queued: dict[str, Script] = {}
    found = None
    try:
        found = queue.settled_jobs(run, shutdown)
        if is_new and found:
            ids = " ".join(dict.fromkeys(job.id.partition("_")[0] for job in found))
            raise UsageError(
                f"An earlier run in {path} still has jobs in the queue. End them first: scancel {ids}"
            )
        replaced = [job for job in found if job.held_by_requeue]  # Only an administrator may release some.
        staying = [job for job in found if job not in replaced]
        has_learner = _has_learner(run, settings, staying, shutdown)
        if has_learner and run.stop_reason() is not None:
            raise UsageError(
                f"{path} has been stopped, but its learner is still ending. Try again in a moment."
            )
        files.make_folder(run.logs)
        learner = next((job.id for job in staying if job.role == "learner"), None)
        # All are held until all are accepted, so that a refusal leaves nothing that has begun.
        for script in _missing(path, settings, staying, has_learner):
            job = _sbatch(run, script, after=learner)
            queued[job] = script
            if script.role == "learner":
                learner = job
            if shutdown.requested:
                raise RunError("Interrupted. Nothing is submitted.")
        if learner in queued:
            _make_wait(run, staying, learner)
        elif learner and queued and read_progress(run).reason == NO_PLAYERS:
            # It waits for the earlier players, and the new ones for it.
            queue.set_dependency(run, learner, "")
        run.replace_settings(settings)
        if not has_learner:  # Else a stop can only be a new one.
            run.clear_stop()
        queue.cancel(run, (job.id for job in replaced))
        _release(run, queued)
    except BaseException:
        # sbatch may have queued a job although it failed, or gave no id.
        unknown = [
            job.id
            for job in queue.known_jobs(run) or []
            if found is not None and job.stuck and job.id not in {each.id for each in found}
        ]
        queue.cancel(run, {*queued, *unknown})
        if is_new:
            with contextlib.suppress(OSError):
                (run.logs / queue.CLUSTER_FILE).unlink(missing_ok=True)
            run.remove_unused(had_folder)
        raise
    with contextlib.suppress(OSError):  # The quota may fill while the learner is still pending.
        run.reserve_stop()
    return Submission(queued, staying, changed)


def _missing(path: Path, settings: AgentSettings, jobs: list[queue.Job], has_learner: bool) -> list[Script]:
    run = Run.open(path) if Run.exists(path) else None
    scripts = Scripts(path, settings, run.pin() if run else None)
    if any(job.role == "single" for job in jobs):
        return []
    if not (run and (jobs or has_learner)):
        return scripts.whole_run()
    if settings.slurm.single_job:
        raise UsageError(
            f"{path} has separate jobs. End them with `rbi stop` before you use slurm.single_job."
        )
    players = [job for job in jobs if job.role == "player"]
    taken = {index for job in players for index in job.player_indices}
    indices = [index for index in range(settings.players_to_start) if index not in taken]
    tasks = _live_players_by_job(run) if players else Counter()  # srun puts many in one job.
    indices = indices[: max(0, settings.players - sum(max(job.players, tasks[job.id]) for job in players))]
    wants_evaluator = settings.slurm.evaluator_job and all(job.role != "evaluator" for job in jobs)
    return [
        *([] if has_learner else [scripts.learner()]),
        *scripts.player_jobs(indices),
        *([scripts.evaluator()] if wants_evaluator else []),
    ]


def _live_players_by_job(run: Run) -> Counter[str | None]:
    heartbeats = (read_heartbeat(run, player) for player in read_progress(run).live_players)
    return Counter(beat.process.job for beat in heartbeats if beat and beat.state != "ended")


def _has_learner(run: Run, settings: AgentSettings, jobs: list[queue.Job], shutdown: Shutdown) -> bool:
    """It may run outside the queue, such as on a workstation with a GPU."""
    return any(job.has_learner for job in jobs) or bool(
        live_holder(run, settings.store.lease_seconds, shutdown)
    )


def _sbatch(run: Run, script: Script, after: str | None) -> str:
    # The options are given again here, because SBATCH_* variables would override the script's.
    options = [*queue.cluster_options(run), *script.options]
    if after and script.role != "learner":
        own = last_value(options, "--dependency", "-d")
        options.append(f"--dependency=after:{after}" + (f",{own}" if own else ""))
    try:
        answer = commands.call("sbatch", *options, "--parsable", "--hold", script=script.text)
    except commands.SlurmError as error:
        advice = _SPREAD_ADVICE if script.role == "single" else ""
        raise commands.SlurmError(
            f"Slurm refused the {script.role} job, so nothing is submitted:\n{error}{advice}"
        ) from None
    if not (ids := re.findall(r"^([0-9]+)(?:;(.*))?$", answer, re.MULTILINE)):  # A site may add a banner.
        raise commands.SlurmError(f"sbatch gave no job id, so nothing is submitted. It said: {answer}")
    job, cluster = ids[-1]
    if cluster and not queue.cluster_options(run):
        queue.note_cluster(run, cluster.strip())
    return job


def _release(run: Run, queued: dict[str, Script]) -> None:
    held_by_user = {job for job, script in queued.items() if {"--hold", "-H"} & {*script.options}}
    try:
        queue.release(run, (job for job in queued if job not in held_by_user))
    except commands.SlurmError as error:  # Some limits of a partition are checked only now.
        raise commands.SlurmError(
            f"Slurm refused to start a job, so nothing is submitted:\n{error}\n"
            "`rbi doctor`, with the same settings, names the limit that it exceeds."
        ) from None


def _make_wait(run: Run, jobs: list[queue.Job], learner: str) -> None:
    """Jobs that waited for an earlier learner would start at once, and have nothing to do."""
    for job in jobs:
        if job.will_start:
            queue.set_dependency(run, job.id, f"after:{learner}")
