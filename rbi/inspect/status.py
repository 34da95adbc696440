"""Where a run stands, and what each of its processes is doing."""

import os
import time
from collections.abc import Iterator

from pydantic import BaseModel

from rbi.errors import DamagedFileError
from rbi.store import files
from rbi.store.evaluations import Evaluation
from rbi.store.heartbeat import Heartbeat, read_heartbeat
from rbi.store.progress import LeaseRecord, Progress, read_lease
from rbi.store.pulse import beat_interval
from rbi.store.run import Run
from rbi.store.shard_file import read_shard_meta
from rbi.store.trajectories import ShardId

_MISSED_BEATS = 2
_LOOK_SECONDS = 0.2


class PlayerStatus(BaseModel):
    id: int
    index: int
    host: str
    pid: int
    state: str
    reason: str
    steps: int
    weights_version: int


class LearnerStatus(BaseModel):
    state: str
    reason: str = ""
    host: str | None = None
    pid: int | None = None


class Status(BaseModel):
    agent: str
    env: str
    env_steps: int
    updates: int
    episodes: int
    weights_version: int
    minutes: float
    stop_reason: str | None
    learner: LearnerStatus
    players: list[PlayerStatus]
    latest_evaluation: Evaluation | None
    best_evaluation: Evaluation | None
    metrics: dict[str, float]


def read_status(run: Run) -> Status:
    record = read_lease(run)
    progress = record.progress if record else Progress()
    steps, episodes = _count_unread(run, progress)
    heartbeats = (read_heartbeat(run, player) for player in files.numbers_in(run.players, ".json"))
    return Status(
        agent=run.manifest.config["agent"],
        env=run.manifest.config["env"]["id"],
        env_steps=progress.env_steps + steps,
        updates=progress.updates,
        episodes=progress.episodes + episodes,
        weights_version=progress.weights_version,
        minutes=progress.seconds / 60,
        stop_reason=run.stop_reason(),
        learner=_learner_status(record),
        players=[_player_status(heartbeat, progress) for heartbeat in heartbeats if heartbeat],
        latest_evaluation=progress.latest_evaluation,
        best_evaluation=progress.best_evaluation,
        metrics=progress.metrics,
    )


def mark_silent(run: Run, status: Status) -> None:
    """Watch the jobs that seem to run on other hosts. Only a counter that advances proves that they do."""
    waiting = dict(_beats_elsewhere(run))
    store = run.manifest.config["store"]
    deadline = time.monotonic() + _MISSED_BEATS * beat_interval(
        max(store["lease_seconds"], store["lost_seconds"])
    )
    while waiting and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        waiting = {job: beat for job, beat in _beats_elsewhere(run) if waiting.get(job) == beat}
    jobs: dict[int | None, LearnerStatus | PlayerStatus] = {None: status.learner}
    jobs |= {player.id: player for player in status.players}
    for job in waiting.keys() & jobs.keys():
        jobs[job].state, jobs[job].reason = "silent", "its heartbeat stands still"


def _beats_elsewhere(run: Run) -> Iterator[tuple[int | None, int]]:
    """Yield each player's id with its beat, and None with the learner's."""
    record = read_lease(run)
    if record and not record.released and not record.holder.is_local():
        yield None, record.beat
    lost = record.progress.lost_players if record else []
    for player in files.numbers_in(run.players, ".json"):
        heartbeat = None if player in lost else read_heartbeat(run, player)
        if heartbeat and heartbeat.state != "ended" and not heartbeat.process.is_local():
            yield player, heartbeat.beat


def _count_unread(run: Run, progress: Progress) -> tuple[int, int]:
    """Count the steps and finished episodes in the shards that no learner has read yet."""
    steps = episodes = 0
    for player in files.numbers_in(run.trajectories):
        files.refresh(run.trajectories / str(player))
        number = progress.cursors.get(player, 0)
        while True:
            try:
                meta = read_shard_meta(ShardId(player, number).path(run.trajectories))
                steps += meta.steps
                episodes += sum(piece.finished for piece in meta.pieces)
            except FileNotFoundError:
                break
            except DamagedFileError as error:  # Its steps count nowhere, and `rbi verify` names it.
                if not os.path.lexists(error.path):
                    break
            number += 1
    return steps, episodes


def _learner_status(record: LeaseRecord | None) -> LearnerStatus:
    if record is None:
        return LearnerStatus(state="not started")
    state: str = record.progress.state
    reason = record.progress.reason
    if not record.released and record.holder.known_dead():
        state, reason = "lost", "its process died"
    return LearnerStatus(state=state, reason=reason, host=record.holder.host, pid=record.holder.pid)


def _player_status(heartbeat: Heartbeat, progress: Progress) -> PlayerStatus:
    state: str = heartbeat.state
    reason = heartbeat.reason
    if state != "ended" and heartbeat.process.known_dead():
        state, reason = "lost", "its process died"
    elif state != "ended" and heartbeat.player in progress.lost_players:
        state, reason = "lost", "its heartbeat stopped"
    return PlayerStatus(
        id=heartbeat.player,
        index=heartbeat.index,
        host=heartbeat.process.host,
        pid=heartbeat.process.pid,
        state=state,
        reason=reason,
        steps=heartbeat.steps,
        weights_version=heartbeat.weights_version,
    )
