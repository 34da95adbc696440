"""Argument parsing and printing. Commands import what they need when they run, so that help is quick."""

import os
import sys
from typing import Annotated

import typer

from rbi import __version__
from rbi.cli import (
    cluster,
    episodes,
    importing,
    inspecting,
    output,
    packing,
    replaying,
    report,
    running,
    sharing,
    study,
)
from rbi.cli.arguments import Command
from rbi.cli.mistakes import Group
from rbi.errors import RunError, UsageError

app = typer.Typer(
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_NAMES = {"evaluate": "eval", "import_dataset": "import"}  # Python has these words for itself.
for _command in (
    *(running.train, cluster.submit, study.sweep, running.init, running.learn, running.play, running.stop),
    *(inspecting.status, running.evaluate, sharing.view, episodes.episodes, episodes.show),
    *(replaying.replay, replaying.demo, report.report, sharing.export, importing.import_dataset),
    *(inspecting.verify, packing.pack, inspecting.configs, cluster.doctor, running.bench),
):
    app.command(_NAMES.get(_command.__name__), cls=Command)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rbi {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Distributed reinforcement learning in which the run is a folder.

    Start with: rbi train r2d2-cartpole --run runs/cartpole
    """


def main() -> None:
    output.log_to_stderr()
    # Before numpy loads: its BLAS would start a thread per core of the node, and rbi gives it no work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="rbi")
    except (UsageError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
