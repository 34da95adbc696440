"""Arguments that several commands share."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rbi.config.bundled import locate_run
from rbi.config.home import expand_home
from rbi.errors import UsageError

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", callback=expand_home, help="A run folder.")]
PathArgument = Annotated[
    Path, typer.Argument(metavar="PATH", callback=expand_home, help="Where runs will be.")
]
StoredRunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", callback=locate_run, help="A run folder, or `sample`.")
]
EpisodeArgument = Annotated[str, typer.Argument(metavar="EPISODE", help="An id, or best, worst or latest.")]
Kind = Annotated[str, typer.Option(help="Which episodes: training, evaluation, demo or all.")]
Weights = Annotated[str, typer.Option(help="best (else the latest), latest, or a version.")]
Data = Annotated[
    list[Path] | None,
    typer.Option("--data", metavar="RUN", help="Learn from this stored run, with no players."),
]
WarmStart = Annotated[
    list[Path] | None, typer.Option(metavar="RUN", help="Fill the replay from this stored run first.")
]
RunOption = Annotated[
    Path, typer.Option("--run", metavar="RUN", callback=expand_home, help="The run folder.")
]
Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
ConfigOrOwn = Annotated[
    str | None,
    typer.Argument(metavar="[CONFIG]", help="A preset or a YAML file. Default: RUN's own settings."),
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Override settings.")]
Players = Annotated[int | None, typer.Option(min=1, help="Player processes. The same as players=N.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads, unless the config sets them. Default: every usable core.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def config_and_overrides(first: str | None, others: list[str] | None) -> tuple[str | None, list[str] | None]:
    """With no CONFIG, the first KEY=VALUE stands in its place."""
    from rbi.config.sources import is_override

    return (None, [first, *(others or [])]) if first and is_override(first) else (first, others)


def as_overrides(
    given: list[str] | None,
    data: list[Path] | None,
    warm_start: list[Path] | None,
    players: int | None = None,
) -> list[str]:
    """The KEY=VALUE words, with those that the options stand for."""
    if data and warm_start:
        raise UsageError("Give --data or --warm-start, not both. offline.updates=N trains offline first.")
    offline = []
    if runs := data or warm_start:
        listed = json.dumps([str(run) for run in runs], ensure_ascii=False)
        offline = [f"offline.runs={listed}", f"offline.updates={'null' if data else 0}"]
    return [*offline, *(given or []), *([f"players={players}"] if players else [])]
