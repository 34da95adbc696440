"""What each preset must learn, and in what time. Presets are tuned on seeds from 100 up, never on these."""

import math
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

    @property
    def has_target(self) -> bool:
        return math.isfinite(self.at_least) or math.isfinite(self.at_most)

    @property
    def target(self) -> str:
        if not self.has_target:
            return f"none; {self.minutes:g} min"
        bound = f"≥ {self.at_least:g}" if math.isfinite(self.at_least) else f"≤ {self.at_most:g}"
        return f"{bound} in {self.minutes:g} min"

    def passes(self, score: float) -> bool:
        return self.at_least <= score <= self.at_most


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


CHECKS = [
    *map(cartpole, AGENTS),
    *map(acrobot, AGENTS),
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
