"""The episodes of a stored run that `offline.episodes` chooses: those that `rbi episodes` would list."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from rbi.errors import UsageError
from rbi.inspect.catalogue import Catalogue, Query
from rbi.store.run import Run
from rbi.store.trajectories import ShardId


class Chosen(NamedTuple):
    episodes: frozenset[int]
    shards: list[ShardId]
    """Those that hold a piece of one."""
    steps: int
    mean_score: float


def choose_episodes(run: Run, query: Mapping[str, Any]) -> Chosen:
    try:
        found = Catalogue(run).episodes(_checked(query))
    except UsageError as error:
        raise UsageError(f"offline.episodes: {error}") from None
    # A copy in kept/ stands for an episode whose training shards the disk budget has deleted.
    found = [each for each in found if len(each) and each.shard_paths[0].parent != run.kept]
    if not found:
        raise UsageError(f"offline.episodes chooses none of {run.path}'s. `rbi episodes` lists what it has.")
    shards = {_shard_id(path) for each in found for path in each.shard_paths}
    return Chosen(
        frozenset(each.id for each in found),
        sorted(shards),
        sum(map(len, found)),
        sum(each.score for each in found) / len(found),
    )


def _checked(given: Mapping[str, Any]) -> Query:
    try:
        query = TypeAdapter(Query).validate_python(Query.arguments(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None
    if query.kind != "training":
        raise UsageError("only training episodes can be learned from, so it takes no other kind.")
    return query


def _shard_id(path: Path) -> ShardId:
    return ShardId(int(path.parent.name), int(path.stem))
