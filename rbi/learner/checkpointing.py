"""Saves and restores all that a learner knows. The replay's rows stay in the shards."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from rbi.agents.interface import Trainer
from rbi.agents.state import export_state, import_state
from rbi.config.settings import Settings
from rbi.errors import DamagedFileError
from rbi.learner.intake import Intake
from rbi.learner.ledger import Entry, Ledger
from rbi.machine.shutdown import Shutdown
from rbi.replay.replay import Replay
from rbi.store.checkpoints import checkpoint_path, valid_checkpoints
from rbi.store.run import Run
from rbi.store.tensor_file import Arrays, read_tensors, write_tensors
from rbi.store.trajectories import ShardId

log = logging.getLogger(__name__)

_TRAINER = "trainer."


class Effort(BaseModel):
    updates: int = 0
    samples: int = 0


class _Info(BaseModel):
    lease: int
    effort: Effort
    ledger: Ledger
    cursors: dict[int, int]
    departed: list[int]
    replay_place: int
    rng: dict[str, Any]


@dataclass
class Checkpoint:
    path: Path
    info: _Info
    arrays: Arrays

    def restore_trainer(self, trainer: Trainer, rng: np.random.Generator) -> None:
        state = {
            name.removeprefix(_TRAINER): a for name, a in self.arrays.items() if name.startswith(_TRAINER)
        }
        import_state(trainer, state)
        rng.bit_generator.state = self.info.rng
        torch.set_rng_state(torch.tensor(self.arrays["torch_rng"]))
        if "cuda_rng" in self.arrays and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(torch.tensor(self.arrays["cuda_rng"]))

    def restore_replay(self, replay: Replay, intake: Intake, shutdown: Shutdown) -> None:
        weights, start = {}, 0
        for player, number, place, rows in self.arrays["replay_shards"].tolist():
            if shutdown.requested:
                return
            intake.reload(ShardId(player, number), place)
            weights[ShardId(player, number)] = self.arrays["sampling_weights"][start : start + rows]
            start += rows
        for player in self.info.departed:
            replay.abandon(player)
        for resident in replay.residents:
            replay.restore_sampling_weights(resident.rows, weights[resident.id])


class Checkpoints:
    def __init__(self, run: Run, settings: Settings, lease: int) -> None:
        self.bytes_at_last = 0
        self._run, self._settings, self._lease = run, settings, lease
        self._written = 0
        self._last_time = time.monotonic()
        self._replay_places: dict[Path, int] = {}
        self._damaged: set[Path] = set()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_time >= self._settings.learner.checkpoint_seconds

    def newest(self) -> Checkpoint | None:
        for path in valid_checkpoints(self._run):
            if checkpoint := self._read(path):
                self.bytes_at_last = checkpoint.info.ledger.total_bytes
                return checkpoint
        return None

    def needed_from(self) -> int:
        """The place in the ledger of the oldest shard that a kept checkpoint needs."""
        for path in valid_checkpoints(self._run):
            if path not in self._replay_places and path not in self._damaged:
                self._read(path)
        return min(self._replay_places.values(), default=0)

    def save(
        self, trainer: Trainer, effort: Effort, replay: Replay, intake: Intake, rng: np.random.Generator
    ) -> None:
        ledger = intake.ledger
        shards = [
            (*resident.id, intake.places[resident.id], len(resident.rows)) for resident in replay.residents
        ]
        arrays = {_TRAINER + name: array for name, array in export_state(trainer).items()}
        arrays["ledger"] = np.array(ledger.entries, np.int64).reshape(-1, 3)
        arrays["replay_shards"] = np.array(shards, np.int64).reshape(-1, 4)
        arrays["sampling_weights"] = replay.sampling_weights(range(replay.oldest, replay.storage.end)).astype(
            np.float32
        )
        arrays["torch_rng"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            arrays["cuda_rng"] = torch.cuda.get_rng_state().numpy()
        info = _Info(
            lease=self._lease,
            effort=effort,
            ledger=ledger,
            cursors=intake.discovery.cursors,
            departed=intake.discovery.drained_players,
            replay_place=intake.replay_place,
            rng=dict(rng.bit_generator.state),
        )
        path = checkpoint_path(self._run, self._lease, self._written)
        write_tensors(path, arrays, info.model_dump(exclude={"ledger": {"entries"}}))
        self._written += 1
        self._replay_places[path] = info.replay_place
        self._last_time, self.bytes_at_last = time.monotonic(), ledger.total_bytes
        self._prune()

    def _prune(self) -> None:
        whole = [path for path in valid_checkpoints(self._run) if path not in self._damaged]
        for path in whole[self._settings.store.keep_checkpoints :]:
            path.unlink(missing_ok=True)
            self._replay_places.pop(path, None)

    def _read(self, path: Path) -> Checkpoint | None:
        try:
            arrays, header = read_tensors(path)
        except DamagedFileError as error:
            log.warning("%s; falling back to the checkpoint before it", error)
            self._damaged.add(path)
            return None
        info = _Info.model_validate(header)
        info.ledger.entries.extend(Entry(*row) for row in arrays["ledger"].tolist())
        self._replay_places[path] = info.replay_place
        return Checkpoint(path, info, arrays)
