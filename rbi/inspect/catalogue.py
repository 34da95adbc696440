"""A run's episodes as one table, to sort, filter and look up."""

import operator
import sqlite3
from collections.abc import Collection, Sequence

from rbi.errors import UsageError, unknown
from rbi.inspect import table
from rbi.inspect.episode import Episode, Part, Summary
from rbi.inspect.folders import KINDS, folder_path
from rbi.inspect.index import EpisodeIndex
from rbi.inspect.query import SORT_KEYS, Query
from rbi.inspect.shards import OnProgress, ShardReader
from rbi.inspect.table import ENDINGS, Column, Row, Within
from rbi.store.heartbeat import players_in_play
from rbi.store.run import Run
from rbi.store.shard import INFO_PREFIX, SEED_LIMIT
from rbi.store.trajectories import deleted_below

__all__ = ["SORT_KEYS", "Catalogue", "Query"]

_RANKINGS = {"best": [("score", True)], "worst": [("score", False)], "latest": []}


class Catalogue:
    def __init__(self, run: Run, on_progress: OnProgress = lambda done: None) -> None:
        self.run = run
        self.reader = ShardReader(run)
        self._index = EpisodeIndex(run)
        self._in_play: set[int] | None = None
        self._index.refresh(on_progress)

    def refresh(self) -> None:
        """Take in what a live run has published since."""
        self._index.refresh()
        self._in_play = None

    def freeze(self) -> None:
        """Give the same answers until the next `refresh`, whatever other processes add to the index."""
        self._index.freeze()
        self._players_in_play()

    def info_keys(self) -> list[str]:
        """Those of `env.info_keys`, and then any that the run stored before it was changed."""
        return list(self._index.read(self._info_columns))

    def unseen_info_keys(self) -> list[str]:
        """Those of which no episode has had a value."""
        return [
            key for key, column in self._index.read(self._info_columns).items() if column == table.NO_VALUES
        ]

    def count(self, kind: str, unfinished: bool) -> int:
        return self.count_matching(Query(kind, unfinished))

    def count_matching(self, query: Query) -> int:
        """Whatever its limit. A filter costs a pass over the table."""
        return query.kept_of(
            self._index.read(lambda database: table.count(database, self._filter(database, query)))
        )

    def summaries(self, query: Query, offset: int = 0) -> list[Summary]:
        return self._summaries(self._select(query, offset))

    def summaries_with_info(self, query: Query, keys: Sequence[str]) -> Sequence[tuple]:
        """Each is followed by its episode's value for each key, or by None."""
        rows = self._select(query)
        summaries = self._summaries(rows)
        if not keys:
            return summaries
        return [
            (*each, *map(row.stretch.info_values.get, keys))
            for each, row in zip(summaries, rows, strict=True)
        ]

    def episodes(self, query: Query, offset: int = 0) -> list[Episode]:
        return self._open(self._select(query, offset))

    def find(self, name: int | str, kind: str = "training") -> Episode:
        """An id of any kind, or the `best`, `worst` or `latest` finished episode of this kind."""
        name = str(name).lower()
        if name in _RANKINGS:
            wanted = table.Filter(Query(kind).kinds, unfinished=False)
            # Ids come in blocks, one for each player, so the weights say more about time.
            names = [("whole", True), *_RANKINGS[name], ("weights", True), ("last_shard", True), ("id", True)]
            order = [(Column.named(each), descending) for each, descending in names]
            if not (rows := self._index.rows(lambda database: table.search(database, wanted, order, 1))):
                raise UsageError(f"{self.run.path} has no finished {kind} episode{self._others(kind)}.")
        elif not (name.isascii() and name.isdigit() and len(name) < 19):
            raise UsageError(
                f"'{name}' is no episode. Give an id from `rbi episodes`, or best, worst or latest."
            )
        elif not (rows := self._index.rows(lambda database: table.look_up(database, [int(name)]))):
            gone = " A damaged shard may hold it: see `rbi verify`." * self._index.has_unusable_shards()
            gone += " The disk budget may have deleted it." * bool(deleted_below(self.run))
            raise UsageError(
                f"{self.run.path} has no episode {name}.{gone} `rbi episodes --unfinished` lists its own."
            )
        return self._open(rows)[0]

    def _others(self, kind: str) -> str:
        others = [other for other in KINDS if other != kind and self.count(other, unfinished=False)]
        return f". Try --kind {others[0]}" if others else " yet"

    def _select(self, query: Query, offset: int = 0) -> list[Row]:
        limit = None if query.limit is None else operator.index(query.limit)

        def search(database: sqlite3.Connection) -> list[Row]:
            order = [
                (self._column(database, query.sort), bool(query.descending)),
                (Column.named("id"), False),
            ]
            wanted = self._filter(database, query)
            if query.best is None:
                return table.search(database, wanted, order, limit, offset)
            rows = table.search(database, wanted, order, None)
            ranked = sorted(rows, key=lambda row: (-row.stretch.score, row.stretch.id))
            best = {row.stretch.id for row in ranked[: query.kept_of(len(rows))]}
            return [row for row in rows if row.stretch.id in best][offset:][:limit]

        return self._index.rows(search)

    def _filter(self, database: sqlite3.Connection, query: Query) -> table.Filter:
        limits = [Within(self._column(database, name), [bounds]) for name, bounds in query.ranges.items()]
        unfinished = query.unfinished
        if endings := set(query.endings):
            ranks = sorted(map(ENDINGS.index, endings))
            limits.append(Within(self._column(database, "ending"), [(rank, rank) for rank in ranks]))
            unfinished = bool(endings & {"playing", "abandoned"})
        players = [int(each) if each == int(each) else -1 for each in query.players]  # 1.5 is nobody.
        return table.Filter(query.kinds, unfinished, limits, players)

    def _column(self, database: sqlite3.Connection, name: str) -> Column:
        if name == "ending":
            return table.ending_column(self._in_play_by_kind(database))
        if not name.startswith(INFO_PREFIX):
            return Column.named(name)
        key, columns = name.removeprefix(INFO_PREFIX), self._info_columns(database)
        if not columns:
            raise UsageError(f"{self.run.path} has no '{key}': it stores no info, as env.info_keys is empty.")
        if key not in columns:
            raise unknown("info key", key, columns)
        return columns[key]

    def _info_columns(self, database: sqlite3.Connection) -> dict[str, Column]:
        configured = self.run.manifest.config["env"].get("info_keys", ())
        return dict.fromkeys(configured, table.NO_VALUES) | table.info_columns(database)

    def _open(self, rows: Sequence[Row]) -> list[Episode]:
        return [
            Episode(summary, row.stretch.info_values, self._parts(row), self.run, self.reader)
            for row, summary in zip(rows, self._summaries(rows), strict=True)
        ]

    def _parts(self, row: Row) -> list[Part]:
        folder = folder_path(self.run, row.folder)
        parts = []
        step = row.stretch.first_step
        for shard, rows in row.stretch.pieces:
            parts.append(Part(folder / f"{shard}.npz", step, rows))
            step += rows
        return parts

    def _summaries(self, rows: Sequence[Row]) -> list[Summary]:
        open_ended = any(row.stretch.ending is None for row in rows)
        in_play = self._index.read(self._in_play_by_kind) if open_ended else {}
        return [
            Summary(
                *(each.id, each.score, each.length, each.player, each.weights, each.epsilon),
                each.ending or ("playing" if each.player in in_play.get(kind, ()) else "abandoned"),
                *(each.seed and each.seed % SEED_LIMIT, kind, not each.first_step),
            )
            for _, kind, each in rows
        ]

    def _in_play_by_kind(self, database: sqlite3.Connection) -> dict[str, Collection[int]]:
        training, newest = self._players_in_play(), table.newest_players(database)
        # An evaluation or a demo has no heartbeat, but only the newest one can be going on.
        others = ["demo", "evaluation"] if training else ["demo"]
        return {"training": training, **{kind: [newest[kind]] for kind in others if kind in newest}}

    def _players_in_play(self) -> set[int]:
        if self._in_play is None:
            self._in_play = set(players_in_play(self.run))
        return self._in_play
