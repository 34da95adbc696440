"""Lists a run's stored episodes."""

import logging
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from rbi.errors import DamagedFileError
from rbi.inspect.status import read_status
from rbi.store import files
from rbi.store.run import Run
from rbi.store.shard_file import read_shard_meta
from rbi.store.trajectories import stored_shards

log = logging.getLogger(__name__)


class Episode(BaseModel):
    id: int
    score: float
    length: int
    player: int
    ending: str
    """terminated, truncated, abandoned, or playing."""
    epsilon: float
    weights_version: int
    seed: int | None
    whole: bool
    """False if retention or damage took some of its steps."""

    @property
    def finished(self) -> bool:
        return self.ending in ("terminated", "truncated")


def training_episodes(run: Run) -> list[Episode]:
    """Every training episode with stored steps, finished or not, by id."""
    live = {player.id for player in read_status(run).players if player.alive}
    episodes = _read(shard.path(run.trajectories) for shard in stored_shards(run.trajectories))
    episodes |= _read(run.kept / f"{number}.npz" for number in files.numbers_in(run.kept, ".npz"))
    for episode in episodes.values():
        if episode.ending == "playing" and episode.player not in live:
            episode.ending = "abandoned"
    return [episodes[number] for number in sorted(episodes)]


def evaluation_episodes(run: Run) -> list[Episode]:
    episodes = _read(shard.path(run.evaluation) for shard in stored_shards(run.evaluation))
    return [episodes[number] for number in sorted(episodes)]


def _read(paths: Iterable[Path]) -> dict[int, Episode]:
    episodes: dict[int, Episode] = {}
    for path in paths:
        try:
            meta = read_shard_meta(path)
        except DamagedFileError as error:
            log.warning("%s; it is skipped", error)
            continue
        except FileNotFoundError:
            continue  # Retention has just deleted it.
        except OSError as error:
            log.warning("%s cannot be read (%s); it is skipped", path, error.strerror)
            continue
        for piece in meta.pieces:
            before = episodes.get(piece.episode)
            episodes[piece.episode] = Episode(
                id=piece.episode,
                score=piece.score,
                length=piece.first_step + piece.steps,
                player=meta.player,
                ending=piece.ending or "playing",
                epsilon=piece.epsilon,
                weights_version=piece.weights_version,
                seed=piece.seed,
                whole=before.whole and before.length == piece.first_step if before else piece.first_step == 0,
            )
    return episodes
