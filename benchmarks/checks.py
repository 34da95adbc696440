"""What each preset must learn, and in what time. Presets are tuned on seeds from 100 up, never on these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from rbi.agents import AGENTS


@dataclass(frozen=True)
class Check:
    name: str
    preset: str
    minutes: float
    games: int
    at_least: float = -math.inf
    at_most: float = math.inf
    seeds: tuple[int, ...] = (1,)
    overrides: tuple[str, ...] = ()
    teacher: str | None = None
    """A preset that is trained first. The check then learns from that run's stored data alone."""
    weights: str = "best"
    may_miss: int = 0
    """Seeds."""
    peer: str | None = None
    """A script in peers/ that trains in rbi's place. `preset` is then the environment's id."""
    rival: str | None = None
    """A check whose score on the same seed is the target."""

    @property
    def has_target(self) -> bool:
        return bool(self.rival) or math.isfinite(self.at_least) or math.isfinite(self.at_most)

    @property
    def target(self) -> str:
        if not self.has_target:
            return f"none; {self.minutes:g} min"
        bound = f"≥ {self.at_least:g}" if math.isfinite(self.at_least) else f"≤ {self.at_most:g}"
        seeds = f", {len(self.seeds) - self.may_miss} seeds of {len(self.seeds)}" * bool(self.may_miss)
        return f"{f'≥ `{self.rival}`' if self.rival else bound} in {self.minutes:g} min{seeds}"

    def is_met(self, scores: Mapping[tuple[str, int], float]) -> bool:
        """`scores` are by check and seed."""
        met = [
            (scores.get((self.rival, seed), math.inf) if self.rival else self.at_least)
            <= scores.get((self.name, seed), math.nan)
            <= self.at_most
            for seed in self.seeds
        ]
        return met.count(False) <= self.may_miss


def cartpole(agent: str) -> Check:
    return Check(f"{agent}-cartpole", f"{agent}-cartpole", 5, games=100, at_least=475, seeds=(1, 2, 3))


def acrobot(agent: str) -> Check:
    overrides = ("env.id=Acrobot-v1", "stop.score=-90")
    return Check(f"{agent}-acrobot", f"{agent}-cartpole", 5, games=100, at_least=-100, overrides=overrides)


def recall(agent: str) -> Check:
    return Check(f"{agent}-recall", f"{agent}-recall", 10, games=1000, at_least=0.95)


def recall_without_memory(name: str, preset: str, *overrides: str) -> Check:
    """Chance is 0.5, with a standard error of 0.016."""
    return Check(name, preset, 1, games=1000, at_most=0.55, overrides=overrides)


def pong(agent: str, at_least: float = -math.inf, minutes: float = 45) -> Check:
    return Check(f"{agent}-pong", f"{agent}-pong", minutes, games=20, at_least=at_least)


def maskable_ppo(name: str, *options: str) -> Check:
    return Check(name, "Taxi-v4", 5, games=1000, seeds=(1, 2, 3), overrides=options, peer="sb3_taxi.py")


def deep_sea(name: str, preset: str, *overrides: str, solves: bool) -> Check:
    """By the last weights, after the preset's steps. The reward scores 0.99, and a miss about 0."""
    at_least, at_most = (0.8, math.inf) if solves else (-math.inf, 0.05)
    return Check(
        name, preset, 5, 100, at_least, at_most, (1, 2, 3, 4, 5), overrides, weights="latest", may_miss=1
    )


DISCRETE = [name for name, kind in AGENTS.items() if kind.action_kind != "continuous" and not kind.needs_data]

CHECKS = [
    *map(cartpole, DISCRETE),
    *(acrobot(agent) for agent in DISCRETE if agent != "agent57"),
    Check("ddpg-pendulum", "ddpg-pendulum", 5, games=100, at_least=-200, seeds=(1, 2, 3)),
    Check("ppo-pendulum", "ppo-pendulum", 5, games=100, at_least=-200, seeds=(21, 22, 23)),
    Check("sac-pendulum", "sac-pendulum", 5, games=100, at_least=-200, seeds=(1, 2, 3)),
    Check("sb3-halfcheetah", "HalfCheetah-v5", 30, games=20, peer="sb3_mujoco.py"),
    Check("ddpg-halfcheetah", "ddpg-mujoco", 30, games=20, rival="sb3-halfcheetah"),
    Check("ppo-taxi", "ppo-taxi", 5, games=1000, at_least=7, seeds=(1, 2, 3)),
    maskable_ppo("sb3-taxi"),
    maskable_ppo("sb3-taxi-like-ours", "--like-ours"),
    deep_sea("agent57-deepsea", "agent57-deepsea", solves=True),
    deep_sea("agent57-deepsea-incurious", "agent57-deepsea", "arms.beta=0", solves=False),
    deep_sea("r2d2-deepsea", "r2d2-deepsea", solves=False),
    Check(
        "apex-cartpole-offline",
        "apex-cartpole",
        5,
        games=100,
        at_least=400,
        seeds=(1, 2, 3),
        teacher="r2d2-cartpole",
    ),
    recall("r2d2"),
    recall("rbi_rnn"),
    recall_without_memory("rbi-recall", "rbi-cartpole", "env.id=rbi/Recall-v0", "eval.episodes=128"),
    recall_without_memory(
        "r2d2-recall-no-memory", "r2d2-recall", "network.lstm=0", "network.previous_step=false"
    ),
    pong("r2d2", 15),
    pong("apex", 18, minutes=20),
    pong("rbi", 15),
    pong("rainbow", 15),
    pong("rbi_rnn"),
    pong("ppo"),
]
