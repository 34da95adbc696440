"""The command that makes a run of other people's episodes."""

import shlex
import signal
from typing import Annotated

import typer

from rbi.cli import output
from rbi.cli.arguments import RunOption


def import_dataset(
    dataset: Annotated[
        str,
        typer.Argument(metavar="DATASET", help="The id of a Minari data set on this machine, or its folder."),
    ],
    run: RunOption,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="env.* keys, where the data set lacks them or is wrong."
        ),
    ] = None,
) -> None:
    """Make a run of a Minari data set, to look at and to learn from with --data.

    Example: rbi import mujoco/hopper/medium-v0 --run runs/hopper-data
    """
    from rbi.config.settings import NO_ENV
    from rbi.config.sources import read_overrides
    from rbi.importing.minari_source import read_minari
    from rbi.importing.writer import write_episodes
    from rbi.store.run import Run

    for number in (signal.SIGTERM, signal.SIGHUP):  # So that these clear the unfinished folder away too.
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    given = read_overrides(overrides or [])
    source, total = read_minari(dataset)
    with output.counting(f"importing: {{}} of {total:,} episodes") as count:
        written = write_episodes(run, source, given, lambda so_far: count(so_far.episodes))
    env = Run.open(run).manifest.config["env"]["id"]
    if env == NO_ENV:
        output.note(
            "it names no environment, so its episodes cannot be re-simulated, and what learns from them "
            "is not evaluated. If you know it, give env.id=ID here or when you train."
        )
    of_env = f" of {output.plain(env)}" * (env != NO_ENV)
    print(f"Imported {written.episodes:,} episodes with {written.steps:,} steps{of_env} into {run}.")
    print(f"`rbi train CONFIG --run NEW --data {shlex.quote(str(run))}` learns from them.")
