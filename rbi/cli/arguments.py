"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def _expand(path: Path) -> Path:
    return path.expanduser()


RunArgument = Annotated[Path, typer.Argument(metavar="RUN", callback=_expand, help="A run folder.")]
PathArgument = Annotated[Path, typer.Argument(metavar="PATH", callback=_expand, help="Where runs will be.")]
RunOption = Annotated[Path, typer.Option("--run", metavar="RUN", callback=_expand, help="The run folder.")]
Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Override settings.")]
Players = Annotated[int | None, typer.Option(min=1, help="Player processes. The same as players=N.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads, unless the config sets them. Default: every usable core.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def with_players(overrides: list[str] | None, players: int | None) -> list[str]:
    return [*(overrides or []), *([f"players={players}"] if players else [])]
