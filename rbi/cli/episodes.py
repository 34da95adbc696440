"""The commands that list and show stored episodes."""

import gc
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rbi.cli import output
from rbi.cli.arguments import EpisodeArgument, Json, Kind, StoredRunArgument
from rbi.errors import UsageError

if TYPE_CHECKING:
    from rbi.inspect.catalogue import Catalogue
    from rbi.inspect.episode import Episode
    from rbi.inspect.query import Bounds

Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Steps = Annotated[
    str | None, typer.Option(metavar="FROM:TO", help="Only these steps, as in 100:200 or -50:.")
]

_EDGE_STEPS = 10
_STEP_NUMBERS = ("reward", "score", "q", "value", "return", "arm", "intrinsic_reward")


def open_catalogue(path: Path) -> "Catalogue":
    from rbi.cli.progress import shard_progress
    from rbi.inspect.catalogue import Catalogue
    from rbi.store.run import Run

    with shard_progress("indexing") as show:
        return Catalogue(Run.open(path), show)


def chosen_rows(episode: "Episode", steps: str | None, rows: int) -> range:
    """Which of the episode's first `rows` entries FROM:TO means."""
    try:
        start, stop = (int(part) if part.strip() else None for part in (steps or ":").split(":"))
    except ValueError:
        raise UsageError(f"--steps takes FROM:TO, as in 100:200 or -50:, not '{steps}'.") from None
    wanted = range(episode.first_step + rows)[start:stop]
    found = range(max(0, wanted.start - episode.first_step), wanted.stop - episode.first_step)
    if steps and not found:
        raise UsageError(
            f"Episode {episode.id} has steps {episode.first_step} to {episode.length - 1}, none in {steps}."
        )
    return found


def episodes(
    run: StoredRunArgument,
    sort: Annotated[
        str, typer.Option(help="id, score, length, player, weights, epsilon, ending or info/KEY.")
    ] = "id",
    descending: Annotated[bool, typer.Option("--descending", "-r", help="The largest first.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help="List only this many.")] = None,
    best: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Only the highest scores, as in 0.1 for a tenth.")
    ] = None,
    min_score: float | None = None,
    max_score: float | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    min_weights: int | None = None,
    max_weights: int | None = None,
    player: Annotated[list[int] | None, typer.Option(help="Only this player's. May be repeated.")] = None,
    info: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Only those whose last value is this, or within KEY=MIN:MAX. May be repeated.",
        ),
    ] = None,
    ending: Annotated[
        list[str] | None, typer.Option(help="terminated, truncated, abandoned or playing. May be repeated.")
    ] = None,
    kind: Kind = "training",
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also those in progress or abandoned.")
    ] = False,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List finished training episodes, with their unclipped scores.

    Example: rbi episodes runs/pong --sort score --descending --limit 10
    """
    gc.disable()  # It would go through every row, again and again, and find nothing to free.
    from rbi.inspect.episode import Summary
    from rbi.inspect.query import Query
    from rbi.store.shard import INFO_PREFIX

    limits = (min_score, max_score, min_length, max_length, min_weights, max_weights)
    query = Query(
        kind, unfinished, *limits, player or (), sort, descending, limit, _ranges(info or []), ending, best
    )
    catalogue = open_catalogue(run)
    keys = catalogue.info_keys()
    names = [INFO_PREFIX + key for key in keys]
    listed = catalogue.summaries_with_info(query, keys)
    for key in catalogue.unseen_info_keys():
        output.note(f"no episode has had a number for '{key}' of env.info_keys.")
    if json or csv:
        output.print_rows([*Summary._fields, *names], listed, json, csv)
        return
    whole, values = Summary._fields.index("whole"), len(Summary._fields)
    if kind != "training":  # The number that an evaluation or a demo is stored under is no player's.
        at = Summary._fields.index("kind")
        listed = [e if e[at] == "training" else (*e[:3], "-", *e[4:]) for e in listed]
    output.print_table(
        ["id", "score", "length", "player", "weights", "epsilon", "ending", *map(output.plain, names)],
        [(e[:7] if e[whole] else (*e[:6], f"{e[6]}, removed in part")) + e[values:] for e in listed],
    )


def _ranges(options: Sequence[str]) -> dict[str, "Bounds"]:
    """From each KEY=VALUE or KEY=MIN:MAX. Two for one key must both hold."""
    ranges: dict[str, tuple[float, float]] = {}
    for option in options:
        key, _, wanted = option.rpartition("=")
        try:
            low, high = wanted.split(":") if ":" in wanted else (wanted, wanted)
            least, most = _number(low or "-inf"), _number(high or "inf")
            if not (key and wanted):
                raise ValueError(option)
        except ValueError:
            raise UsageError(
                f"--info takes KEY=VALUE or KEY=MIN:MAX, as in success=1 or distance=:0.5, not '{option}'."
            ) from None
        before = ranges.get(key, (least, most))
        ranges[key] = max(least, before[0]), min(most, before[1])
    return dict(ranges)


def _number(text: str) -> float:
    if math.isnan(number := float({"true": "1", "false": "0"}.get(text.lower(), text))):
        raise ValueError(text)
    return number


def show(
    run: StoredRunArgument,
    name: EpisodeArgument,
    steps: Steps = None,
    kind: Kind = "training",
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show one episode's summary and steps. --json and --csv have every step and every field.

    Example: rbi show runs/pong best --steps 100:120
    """
    from rbi.inspect.steps import env_step_columns
    from rbi.store.shard import INFO_PREFIX

    catalogue = open_catalogue(run)
    episode = catalogue.find(name, kind)
    output.note(episode.caveat)
    rows = chosen_rows(episode, steps, len(episode))
    columns = env_step_columns(episode, catalogue.run.spaces, slice(rows.start, rows.stop))
    if json and not csv:
        listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        info = {INFO_PREFIX + key: episode.info.get(key) for key in catalogue.info_keys()}
        output.print_json({**episode.summary._asdict(), **info, "steps": listed})
    elif csv:
        flat = dict(each for field, values in columns.items() for each in _flattened(field, values))
        output.print_rows(list(flat), list(zip(*flat.values(), strict=True)), json, csv)
    else:
        _print_episode(episode, columns, shorten=steps is None)


def _flattened(name: str, values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    """A column for each element of a field, as `name_0_1`."""
    if values and isinstance(values[0], list):
        for place, column in enumerate(zip(*values, strict=True)):
            yield from _flattened(f"{name}_{place}", column)
    else:
        yield name, values


def _print_episode(episode: "Episode", columns: dict[str, list], shorten: bool) -> None:
    from rbi.inspect.steps import allowed_actions
    from rbi.spaces.description import ACTION_MASK
    from rbi.store.shard import INFO_PREFIX, info_columns

    spaces = episode.spaces
    versions = episode.fields["weights_version"]
    info = "".join(f", {output.plain(name)} {value:g}" for name, value in info_columns(episode.info).items())
    print(
        f"{episode.kind} episode {episode.id}: "
        f"score {episode.score:g} in {episode.length:,} steps, {episode.ending}{info}"
    )
    weights = " to ".join(dict.fromkeys(map(str, [*versions[:1], episode.weights_version])))
    player = f"player {episode.player}, " * (episode.kind == "training")
    print(f"{player}weights {weights}, epsilon {episode.epsilon:.4g}, seed {episode.seed}\n")
    names = {"action_name": "action", "behaviour_prob": "probability"}
    if (masks := episode.fields.get(ACTION_MASK)) is not None and masks.shape[1:] == (spaces.mask_size,):
        columns = {**columns, "allowed": [allowed_actions(mask, spaces) for mask in columns[ACTION_MASK]]}
    shown = [name for name in ("step", *names, "allowed", *_STEP_NUMBERS) if name in columns]
    shown += [name for name in columns if name.startswith(INFO_PREFIX)]
    events = [
        " ".join(flag for flag in ("life_lost", "terminated", "truncated") if columns[flag][row])
        for row in range(len(columns["step"]))
    ]
    rows = list(zip(*(columns[name] for name in shown), events, strict=True))
    hidden = len(rows) - 2 * _EDGE_STEPS if shorten and len(rows) > 3 * _EDGE_STEPS else 0
    lines = list(
        output.table(
            [*(output.plain(names.get(name, name)) for name in shown), ""],
            rows[:_EDGE_STEPS] + rows[_EDGE_STEPS + hidden :],
        )
    )
    if hidden:
        lines.insert(1 + _EDGE_STEPS, f"... {hidden:,} more steps. `--steps :` shows them all")
    print("\n".join(lines))
