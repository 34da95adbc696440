"""`rbi sweep`, and what `status` and `stop` do with a study."""

import contextlib
import functools
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rbi.cli import output
from rbi.cli.arguments import Data, From, Players, WarmStart, as_overrides, config_and_overrides
from rbi.config.home import expand_home
from rbi.errors import UsageError
from rbi.machine.interval import Interval

if TYPE_CHECKING:
    from rbi.inspect.study_status import RunStatus
    from rbi.launch.sweep.plan import Plan

_MOST_QUEUED = 500
_REFRESH_SECONDS = 1
_WATCH_SECONDS = 2
_SLURM_WATCH_SECONDS = 30


def sweep(
    study: Annotated[
        Path, typer.Option("--study", metavar="DIR", callback=expand_home, help="The folder of the runs.")
    ],
    config: Annotated[
        str | None,
        typer.Argument(
            metavar="[CONFIG]",
            help="Presets or YAML files, with commas between, or a study's file. Default: DIR's own runs.",
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE,VALUE]...", help="The values of each setting.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time. Default: 1, or all with --submit.")
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Queue the runs on Slurm.")] = False,
    max_queued: Annotated[
        int | None,
        typer.Option(min=1, help=f"With --submit: your most jobs in the queue. Default: {_MOST_QUEUED}."),
    ] = None,
    players: Players = None,
    data: Data = None,
    warm_start: WarmStart = None,
    parent: From = None,
    serial: Annotated[
        bool, typer.Option("--serial", help="Train each as `rbi train --serial` does.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and list the runs, and start none.")
    ] = False,
) -> None:
    """Train every combination of some settings. The same command goes on with what is unfinished.

    Example: rbi sweep apex-cartpole --study runs/lr seed=1,2,3 lr=3e-4,1e-3 stop.env_steps=50000
    """
    from rbi.config.grid import combinations
    from rbi.inspect.study_status import read_study_status
    from rbi.launch import memory
    from rbi.launch.sweep import local, plan, slurm
    from rbi.launch.sweep.pending import Pending
    from rbi.machine.shutdown import Shutdown
    from rbi.slurm.commands import require
    from rbi.store.study import Study

    if submit and serial:
        raise UsageError("--serial trains on this machine, so it cannot go with --submit.")
    if max_queued and not submit:
        raise UsageError("--max-queued goes with --submit.")
    most_jobs = max_queued or _MOST_QUEUED
    check = functools.partial(slurm.check, most_jobs=most_jobs) if submit else local.check
    config, overrides = config_and_overrides(config, overrides)
    words = as_overrides(overrides, data, warm_start, players, parent)
    if config:
        fits = memory.check_job if submit else functools.partial(memory.check_training, serial=serial)
        planned = plan.plan(Study.open_or_new(study), combinations(config, words), check, fits)
    else:
        planned = plan.plan_stored(Study.open(study), words, check)
    if not submit:
        local.require_stops(planned.runs, jobs or 1)
    _warn_of_other_code(planned)
    if dry_run:
        _print_plan(planned)
        return
    if submit:
        require("sbatch")

    with planned.study.as_its_sweep():
        planned.create()
        pending = Pending(planned.study, planned.runs, Shutdown.on_signals())
        total = len(planned.runs)
        print(f"{study} has {total - len(pending.runs)} of these {total} runs finished.", flush=True)
        if submit:
            slurm.submit_all(pending, planned.runs, jobs, most_jobs)
        else:
            with output.live_text() as show:
                local.train_all(pending, jobs or 1, serial, _display(show, lambda: len(pending.runs)))

    statuses = read_study_status(planned.study, [run.path for run in planned.runs])
    print(*status_lines(statuses), sep="\n")
    if any(each.active for each in statuses):
        print(f"Follow them with: rbi status --watch {shlex.quote(str(study))}")
    elif all(each.state == "finished" for each in statuses):
        print(f"Compare them with: rbi report {shlex.quote(str(study))}")
    if any(not each.active and each.state != "finished" for each in statuses):
        print("The same command goes on with those that are unfinished.")
        raise typer.Exit(1)


def _warn_of_other_code(planned: "Plan") -> None:
    """Or an edit would seem to have been tried, by a sweep that trained nothing."""
    from rbi.provenance import changed_files
    from rbi.store.run import Run

    changed = {run.path.name: changed_files(Run.open(run.path)) for run in planned.runs if not run.spaces}
    if runs := [name for name, files in changed.items() if files]:
        files = ", ".join(sorted({file for name in runs for file in changed[name]}))
        output.note(
            f"{len(runs)} of these runs, such as {runs[0]}, were made before your change to {files}. "
            "Finished ones stay as they are, and others go on under the new code. To train them anew, "
            "delete them or choose a new --study."
        )


def _print_plan(planned: "Plan") -> None:
    from rbi.launch.sweep.pending import is_finished

    output.print_table(
        ["run", "would be"],
        [
            (run.path.name, "created" if run.spaces else "left alone" if is_finished(run) else "continued")
            for run in planned.runs
        ],
    )


def _display(show: Callable[[str], None], waiting: Callable[[], int]) -> Callable[[list[Path]], None]:
    from rbi.store.progress import read_progress
    from rbi.store.run import Run

    refresh = Interval(_REFRESH_SECONDS)

    def tick(running: list[Path]) -> None:
        if refresh.has_passed():
            with contextlib.suppress(UsageError, OSError):  # Its own `rbi train` names that.
                lines = [f"{path.name}: {read_progress(Run.open(path)).log_line}" for path in running]
                show("\n".join([f"{len(running)} running, {waiting()} to start", *map(output.plain, lines)]))

    return tick


def show_status(path: Path, watch: bool, as_json: bool) -> None:
    from rbi.inspect.study_status import read_study_status
    from rbi.store.study import Study

    now = read_study_status(study := Study.open(path))
    with contextlib.suppress(KeyboardInterrupt), output.live_text() as show:
        while watch and (any(each.active for each in now) or study.has_sweep):
            text = "\n".join(status_lines(now))
            if sys.stdout.isatty() and sys.stderr.isatty():
                show(text)
            else:
                print(text, end="\n\n", flush=True)
            time.sleep(_SLURM_WATCH_SECONDS if any(each.slurm_jobs for each in now) else _WATCH_SECONDS)
            now = read_study_status(study := Study.open(path))
    if as_json:
        counts = Counter(each.state for each in now)
        output.print_json({"counts": counts, "runs": [each.model_dump() for each in now]})
    else:
        print(*status_lines(now), sep="\n")


def status_lines(statuses: Sequence["RunStatus"]) -> list[str]:
    from rbi.inspect.hints import EMPTY_STUDY

    counts = Counter(each.state for each in statuses)
    summary = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    rows = [
        (each.name, each.state, each.env_steps, each.updates, round(each.minutes, 1), each.score, each.reason)
        for each in statuses
    ]
    table = output.table(["run", "state", "steps", "updates", "minutes", "evaluation", "reason"], rows)
    return [*table, f"{len(statuses)} runs: {summary}."] if statuses else [EMPTY_STUDY]


def stop_all(path: Path) -> None:
    from rbi.slurm import queue
    from rbi.store.run import STOPPED_BY_USER, Run
    from rbi.store.study import Study

    study = Study.open(path)
    with contextlib.suppress(OSError):  # Over quota. Each run has a request that needs no space.
        study.request_stop()
    asked = cancelled = 0
    paths = study.runs()
    for folder, jobs in zip(paths, queue.known_jobs_of_each(paths), strict=True):
        try:
            run = Run.open(folder)
            if run.stop_reason() is None:
                run.request_stop(STOPPED_BY_USER)
                asked += 1
            queue.cancel(run, waiting := [job.id for job in jobs if job.state != "RUNNING"])
            cancelled += len(waiting)
        except (UsageError, OSError) as error:
            output.note(f"{folder.name} is not stopped: {error}")
    if cancelled:
        print(f"Cancelled {cancelled} queued Slurm job{'s' * (cancelled > 1)}.")
    print(f"Asked {asked} runs of {path} to save and end. `rbi status` shows when they have.")
