"""The commands for a cluster."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from rbi.cli import output
from rbi.cli.arguments import (
    ConfigOrOwn,
    Data,
    From,
    Overrides,
    Players,
    RunOption,
    WarmStart,
    as_overrides,
    config_and_overrides,
)
from rbi.cli.doctor import doctor as doctor

if TYPE_CHECKING:
    from rbi.slurm.scripts import Script


def submit(
    run: RunOption,
    config: ConfigOrOwn = None,
    overrides: Overrides = None,
    players: Players = None,
    data: Data = None,
    warm_start: WarmStart = None,
    parent: From = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the scripts, and change nothing.")
    ] = False,
) -> None:
    """Queue a learner, players and an evaluator on Slurm. If RUN exists, queue those that it lacks.

    Example: rbi submit r2d2-atari --run runs/pacman --players 16 slurm.time=12:00:00
    """
    from rbi.launch import prepare
    from rbi.launch import submit as slurm
    from rbi.launch.offline import require_data

    output.reserve_stdout(dry_run)
    config, overrides = config_and_overrides(config, overrides)
    settings = prepare.settings_for(run, config, as_overrides(overrides, data, warm_start, players, parent))
    require_data(settings)
    if dry_run:
        scripts = slurm.dry_run(run, settings)
        _print_notes(scripts)
        print(*slurm.footprint(run, settings).describe(), sep="\n", file=sys.stderr)  # stdout is the scripts.
        output.print_document(
            "\n".join(script.text for script in scripts) or "# Nothing is missing.\n", end=""
        )
        return

    done = slurm.submit(run, settings)
    if done.finished_by:
        print(f"Nothing is submitted: {run} has reached {done.finished_by}. Raise that to go on.")
        return
    _print_notes(done.queued.values())
    if any(job.role == "single" for job in done.found):
        print("The run's single job is in the queue. To resize it, `rbi stop` the run and submit it again.")
    elif done.found:
        roles = Counter(job.role for job in done.found)
        print(
            "Already in the queue: "
            + ", ".join(f"{n} {role} job{'s' * (n > 1)}" for role, n in roles.items())
            + "."
        )
        if any(not key.startswith("slurm.") for key in done.changed_keys):
            print("Those that are running take up the new settings when they are next started.")
        if any(key.startswith("slurm.") for key in done.changed_keys):
            print(
                "They keep their slurm.* settings. To change those, `rbi stop` the run and submit it again."
            )
    for stuck in (job for job in done.found if job.stuck):
        print(
            output.plain(
                f"Job {stuck.id} will not start ({stuck.reason}). Release it, or cancel it and submit again."
            )
        )
    for job, script in done.queued.items():
        print(f"Submitted job {job}: {script.title}.")
    if not done.queued:
        print("Nothing is missing.")
    print(*slurm.footprint(run, settings).describe(), sep="\n")
    print(f"Logs are in {run / 'logs'}. Follow the run with: rbi status --watch {shlex.quote(str(run))}")


def _print_notes(scripts: Iterable["Script"]) -> None:
    for note in dict.fromkeys(note for script in scripts for note in script.notes):
        print(output.plain(f"warning: {note}"), file=sys.stderr)
