"""A player and a learner's replay in one process, joined by a real run folder."""

import functools

import numpy as np
import torch

from rbi.agents.interface import Seat, build_agent
from rbi.envs.make import make_envs
from rbi.launch.prepare import create_run
from rbi.learner.data.ingestion import Ingestion, report_undecodable
from rbi.learner.data.step_counts import StepCounts
from rbi.player.rollout import Rollout
from rbi.replay.loader import Loader
from rbi.replay.queue import build_replay
from rbi.store.counters import Counter
from rbi.store.discovery import Discovery
from rbi.store.shard_writer import ShardWriter
from rbi.store.trajectories import ShardId


class HandPlayer:
    """Plays and publishes a shard whenever it is told to."""

    def __init__(self, run, settings, agent=None):
        self._run, self._settings = run, settings
        self.writer = ShardWriter(run, run.trajectories)
        count = settings.player.envs
        seat = Seat(0, 1, count, np.random.default_rng([settings.seed, self.writer.player]))
        envs = make_envs(settings.env, count, training=True, stored=run.spaces)
        agent = agent or build_agent(settings, run.spaces)
        self.rollout = Rollout(agent, envs, seat, Counter(run.counters, "episode").take)

    def publish(self, shards=1, then_abandon=False):
        """Returns the last shard's path."""
        for left in reversed(range(shards)):
            while self.rollout.recorder.steps < self._settings.player.shard_steps:
                self.rollout.step()
            if then_abandon and not left:
                self.rollout.abandon()
            self.writer.publish(self.rollout.recorder.take_shard())
        return ShardId(self.writer.player, self.writer.published - 1).path(self._run.trajectories)


class Rig:
    def __init__(self, folder, settings, memory_limit=1 << 30):
        self.settings = settings
        self.run = create_run(folder / "run", settings)
        self.agent = build_agent(settings, self.run.spaces)
        self.player = HandPlayer(self.run, settings, self.agent)
        self.replay = build_replay(self.agent, memory_limit)
        self.ingestion = Ingestion(
            self.run, settings, self.replay, StepCounts(), Discovery(self.run, settings.store, {})
        )
        self.loader = Loader(
            self.replay,
            settings.batch_size,
            settings.learner.workers,
            np.random.default_rng(0),
            torch.device("cpu"),
            functools.partial(report_undecodable, self.run),
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.loader.close()

    def play(self, shards=1, then_abandon=False):
        self.player.publish(shards, then_abandon)
        self.read()

    def read(self):
        self.ingestion.poll(0)
        while not self.ingestion.caught_up:
            self.ingestion.poll(0)

    def next(self, importance_exponent=1.0):
        for _ in range(100):
            if loaded := self.loader.next(importance_exponent):
                return loaded
        raise AssertionError("the loader gives no batch")

    def batch(self):
        return self.next()[1]

    def starts(self):
        """The first learning row of every window in the replay."""
        rows = range(self.replay.oldest, self.replay.storage.end)
        return rows.start + np.flatnonzero(self.replay.sampling_weights(rows))
