"""The real learner, fed from files, against training on one batch that is already in memory."""

import copy
import math
from pathlib import Path

from rbi.agents import AGENTS
from rbi.bench.measuring import Result, alternate
from rbi.bench.recordings import record
from rbi.learner.loop import Learner
from rbi.machine.shutdown import Shutdown
from rbi.store.lease import Lease
from rbi.store.trajectories import ShardWriter

_TARGETS = {"r2d2-pong": 0.9} | {f"{agent}-pong": 0.85 for agent in AGENTS if agent != "r2d2"}
_STEPS_PER_ROUND = 320


def measure_learner(folder: Path, quick: bool) -> list[Result]:
    presets = list(_TARGETS)[:1] if quick else list(_TARGETS)
    return [_measure(folder / preset, preset, rounds=1 if quick else 15) for preset in presets]


def _measure(folder: Path, preset: str, rounds: int) -> Result:
    """Shards arrive at the preset's pace, and the learner reads, snapshots and logs as in a real run."""
    recording = record(preset, "ALE/Pong-v5", 2500)
    run, settings = recording.new_run(folder, learner={"device": "cpu"}, stop={"score": None})
    writer, shards = ShardWriter(run, run.trajectories), recording.repeated()
    published = 0

    def publish(steps: int) -> None:
        nonlocal published
        until = published + steps
        while published < until:
            writer.publish(shard := next(shards))
            published += shard.meta.steps

    publish(
        settings.replay.min_steps + 2 * max(_STEPS_PER_ROUND, settings.batch_size * settings.window.length)
    )
    with Lease(run, settings.store.lease_seconds, Shutdown()) as lease:
        learner = Learner(run, settings, lease, Shutdown())
        training = learner.training
        while not training.effort.updates:
            learner.step()
        loaded = training.loader.next(training.importance_exponent)
        assert loaded is not None
        batch, trainer = copy.deepcopy(loaded[1]), copy.deepcopy(training.agent).trainer()
        ratio = settings.replay.samples_per_step or 1
        updates = math.ceil(_STEPS_PER_ROUND * ratio / training.samples_per_update)

        def from_files() -> int:
            until = training.effort.updates + updates
            while training.effort.updates < until:
                learner.step()
            return updates

        def from_memory() -> int:
            for update in range(training.effort.updates - updates, training.effort.updates):
                trainer.update(batch, update, diagnose=False)
            return updates

        steps = math.ceil(updates * training.samples_per_update / ratio)
        ours, theirs = alternate(from_files, from_memory, rounds, lambda: publish(steps))
        learner.close()
    target = _TARGETS[preset]
    return Result(
        f"learner, {preset}",
        "updates/s",
        ours,
        theirs,
        "a batch in memory",
        ours / theirs,
        f"ratio >= {target}",
        ours / theirs >= target,
    )
