"""Writes episodes as a new run, through the players' own recorder. The run appears whole or not at all."""

import contextlib
import itertools
import logging
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rbi.agents.interface import Agent
from rbi.agents.settings import AgentSettings
from rbi.config.settings import IMPORTED, NO_ENV
from rbi.config.sources import Tree, flatten, merge
from rbi.config.validation import validate
from rbi.envs import atari
from rbi.envs.absent import OnlySpaces
from rbi.envs.make import canonical_id
from rbi.envs.results import UnfitValueError
from rbi.errors import UsageError
from rbi.importing.episodes import Converted, Converter, Given
from rbi.layout import Layout
from rbi.player.recorder import Recorder, Rows
from rbi.spaces.description import Spaces
from rbi.spaces.wrapper_state import UNTOUCHED, WrapperState
from rbi.store import files, identity
from rbi.store.heartbeat import HeartbeatWriter
from rbi.store.origin import Imported, Origin
from rbi.store.run import Run
from rbi.store.shard_writer import ShardWriter

log = logging.getLogger(__name__)

_OTHER_KEYS = ("gamma", "player.shard_steps", "store.strip_frames")
_ROWS_AT_ONCE = 64


class Source(NamedTuple):
    record: Imported
    episodes: Iterable[Any]
    spaces: OnlySpaces
    env: Tree
    """The keys of `env` that it knows of."""
    wrapper_state: WrapperState = UNTOUCHED


class Written(NamedTuple):
    episodes: int = 0
    steps: int = 0


def write_episodes(
    path: Path, source: Source, overrides: Tree, on_progress: Callable[[Written], None]
) -> Written:
    """It holds one episode in memory at a time."""
    if Run.exists(path):
        raise UsageError(f"{path} is a run already. Choose a new or empty folder.")
    Run.require_unused(path)
    settings = _settings(source, overrides)
    episodes = (_checked(source, number, each) for number, each in enumerate(source.episodes))
    if (first := next(episodes, None)) is None:
        raise UsageError(f"{source.record.source} has no episode.")
    if "env.info_keys" not in flatten(overrides):
        keys = [key for key in first.numeric_info_keys() if key != settings.env.action_mask]
        settings = _settings(
            source, merge(overrides, {"env": {"info_keys": [*settings.env.info_keys, *keys]}})
        )
    try:
        converter = Converter(source.spaces, settings.env)
    except UsageError as error:
        raise UsageError(
            f"{error} No wrapper changes stored episodes: give rbi.write_run other spaces."
        ) from None
    spaces = _named(converter.spaces, settings).model_copy(update={"wrapper_state": source.wrapper_state})
    written = Written()
    with _staging(path) as folder:
        run = Run.create(folder, settings, spaces, Origin(imported=source.record))
        with contextlib.closing(_Player(run, settings)) as player:
            remarked: set[str] = set()
            for number, given in enumerate(itertools.chain([first], episodes)):
                with _naming(source, number):
                    player.add(number, converter.convert(given))
                for topic in converter.remarks.keys() - remarked:
                    log.warning("note: episode %d is the first with %s", number, converter.remarks[topic])
                    remarked.add(topic)
                on_progress(written := Written(number + 1, written.steps + len(given.actions)))
            player.publish()
    for note in converter.notes():
        log.warning("note: %s", note)
    return written


def _settings(source: Source, overrides: Tree) -> AgentSettings:
    for key in flatten(overrides):
        if key.partition(".")[0] != "env" and key not in _OTHER_KEYS:
            raise UsageError(f"An import takes the env.* keys and {', '.join(_OTHER_KEYS)}, and not {key}.")
    known = source.env
    if "env.id" in flatten(overrides):  # The source's arguments and wrappers were for its own id.
        known = {key: x for key, x in known.items() if key not in ("kwargs", "wrappers")}
    tree = merge({"agent": IMPORTED, "env": {"id": NO_ENV, **known}, "player": {"envs": 1}}, overrides)
    settings = validate(tree, AgentSettings, {})
    return settings.model_copy(
        update={"env": settings.env.model_copy(update={"id": canonical_id(settings.env.id)})}
    )


def _named(spaces: Spaces, settings: AgentSettings) -> Spaces:
    """A game that rbi preprocesses has spaces of its own making, with the actions' names."""
    if not (rom := atari.find_rom(settings.env.id)):
        return spaces
    own = atari.atari_spaces(rom, settings.env)
    for key, (theirs, ours) in spaces.differences(own).items():
        raise UsageError(
            f"The episodes have the {key} {theirs}, but {settings.env.id} as rbi preprocesses it has {ours}. "
            f"Gymnasium's own game is env.id={atari.UNPROCESSED_PREFIX}{settings.env.id}."
        )
    return own


def _checked(source: Source, number: int, episode: Any) -> Given:
    with _naming(source, number):
        return Given.of(episode, source.spaces.observation_space)


@contextlib.contextmanager
def _naming(source: Source, number: int) -> Iterator[None]:
    try:
        yield
    except UnfitValueError as error:
        cause = str(error) + "." * (not str(error).endswith((".", "?")))
        raise UsageError(f"Episode {number} of {source.record.source} has {cause} No run was made.") from None


@contextlib.contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `path`, which takes its place if all goes well."""
    path = path.resolve()
    if path.is_file() or path.is_mount() or path == Path.cwd():
        raise UsageError(f"A new run cannot take the place of {path}. Name a new folder.")
    folder = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        yield folder
        folder.rename(path)  # It replaces an empty folder, and no other.
        files.announce(path.parent)
    finally:
        identity.release(folder)
        shutil.rmtree(folder, ignore_errors=True)


class _NoAgent(Agent):
    """It records no field and keeps no memory, which is all that a `Layout` asks."""

    def actor(self, seat: object) -> NoReturn:
        raise TypeError("imported episodes have no actor")

    def trainer(self) -> NoReturn:
        raise TypeError("imported episodes have no trainer")


class _Player:
    """As if one player with one environment had played the episodes in turn."""

    def __init__(self, run: Run, settings: AgentSettings) -> None:
        self._shard_steps = settings.player.shard_steps
        self._recorder = Recorder(Layout(_NoAgent(settings, run.spaces)))
        self._writer = ShardWriter(run, run.trajectories)
        # Its count of shards lets `rbi verify` miss the last ones.
        self._heartbeat = HeartbeatWriter(run, self._writer, 0, settings.store.lost_seconds)
        self._steps = 0

    def add(self, number: int, episode: Converted) -> None:
        recorder = self._recorder
        steps = len(episode.observations) - 1
        recorder.begin(number, 0, episode.seed)
        start = 0
        while start < steps:
            if recorder.holds(self._shard_steps):
                self.publish()
            stop = min(steps, start + min(_ROWS_AT_ONCE, self._shard_steps - recorder.steps))
            recorder.add_steps(_rows(number, episode, slice(start, stop)))
            start = stop
        recorder.add_final_observations(_rows(number, episode, slice(steps, None)), [episode.ending])

    def publish(self) -> None:
        self._steps += self._recorder.steps
        self._writer.publish(self._recorder.take_shard())
        self._heartbeat.update(steps=self._steps, shards=self._writer.published)

    def close(self) -> None:
        self._heartbeat.close("its episodes were imported")


def _rows(number: int, episode: Converted, rows: slice) -> Rows:
    steps = np.arange(len(episode.scores))[rows]
    fields: Mapping[str, np.ndarray] = {name: values[rows] for name, values in episode.fields.items()}
    zeros, memory = np.zeros(len(steps)), np.zeros((len(steps), 0))
    return Rows(
        np.full(len(steps), number),
        steps,
        episode.scores[rows],
        zeros,
        episode.observations[rows],
        memory,
        fields,
    )
